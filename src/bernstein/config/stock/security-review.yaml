name: security-review
description: Review inputs, access and the supply chain in parallel, and report the findings that hold up.
version: "1.0.0"
nodes:
  - id: map
    agent: analyst
    prompt: |
      Map this project for a security review. Change no file.

      End with a short list, with paths: where input from outside arrives, who may do what, which data and secrets are
      worth protecting, and how the project is built and released.

  - id: inputs
    depends_on: [map]
    agent: security
    prompt: |
      Follow each input from outside to where it is used. Change no file.

      Look for injection into shells, queries, templates and pages, for paths and URLs that a caller can steer, for
      unsafe parsing, and for work or memory with no bound. End with your findings, each with its file and line, the
      input that reaches it, and its effect.

  - id: access
    depends_on: [map]
    agent: security
    prompt: |
      Review who can do what, and how secrets are kept. Change no file.

      Look for missing or late checks of identity and permission, for checks that pass on an error, for misused
      cryptography, and for secrets in files, logs and messages. Never quote a secret. End with your findings, each
      with its file and line, who could use it, and its effect.

  - id: supply-chain
    depends_on: [map]
    agent: security
    prompt: |
      Review the dependencies, the build, CI and the deployment files. Change no file.

      Look for versions that are not pinned, downloads that are not verified, tokens with more rights than they need,
      and CI that runs outsiders' code with secrets. Cite an advisory only if a tool here shows it, and say so if you
      could run none. End with your findings, each with its file and line.

  # Findings stay out of the repository, where they could be pushed before they are mended.
  - id: report
    depends_on: [inputs, access, supply-chain]
    agent: adversary
    prompt: |
      Check each finding below against the code, and drop those that do not hold. Change no file.

      End with the report: the findings by severity, each with its file and line, its effect and its remedy, and then
      what the review did not cover.
