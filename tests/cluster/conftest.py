import pytest

from tests.support.calling import CLIENT
from tests.support.cluster import DOCKER_HOST, IMAGE, Namespace


@pytest.fixture
def namespace(project):
    """The project's runs go to it, with no rights but those of the shipped role."""
    made = Namespace(project.base)
    project.env |= made.env
    yield made
    project.close()
    made.close()


@pytest.fixture(params=["bubblewrap", "docker", "kubernetes"])
def flags(request, project, model):
    """All that differs between the back ends."""
    project.use(model)
    project.env["DOCKER_HOST"] = DOCKER_HOST
    project.commit({"client.py": CLIENT})
    if request.param == "kubernetes":
        request.getfixturevalue("namespace")
    return ["--sandbox", request.param, *["--image", IMAGE] * (request.param != "bubblewrap"), *model.airgap]
