# Bernstein itself, with every extra. See docs/containers.md. Agents run in another image, which `sandbox build` makes.
ARG BASE=python:3.12-slim-bookworm

FROM $BASE AS build
USER 0
WORKDIR /source
COPY requirements/extras.txt ./
RUN python3 -m venv /opt/bernstein \
    && /opt/bernstein/bin/pip install --no-cache-dir --require-hashes --only-binary :all: -r extras.txt
COPY pyproject.toml README.md CHANGELOG.md SECURITY.md LICENSE ./
COPY audit audit
COPY docs docs
COPY policies policies
COPY src src
RUN /opt/bernstein/bin/pip install --no-cache-dir --no-index --no-build-isolation '.[all]'

FROM $BASE
USER 0
RUN command -v git && command -v ssh-keygen \
    || (apt-get update && apt-get install -y --no-install-recommends git openssh-client && rm -rf /var/lib/apt/lists)
RUN echo 'bernstein:x:1000:1000::/tmp:/bin/sh' >> /etc/passwd && mkdir -m 1777 /state
COPY --from=build /opt/bernstein /opt/bernstein
ENV PATH=/opt/bernstein/bin:$PATH HOME=/tmp XDG_STATE_HOME=/state LANG=C.UTF-8
USER 1000:1000
ENTRYPOINT ["bernstein"]
CMD ["--help"]
