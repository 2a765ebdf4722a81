name: dependency-bump
description: Raise dependencies with the project's own package manager, and adapt the code to them.
version: "1.0.0"
nodes:
  - id: survey
    agent: analyst
    prompt: |
      Choose which dependencies to raise. Change no file.

      Find the project's package managers, manifests and lock files. If the goal of this run names packages, take only
      those. Otherwise take updates within each package's present major version. Never guess that a version exists: if
      no package index can be reached and the goal names no version, say so. End with a list of each package, its
      present and its wanted version, and where the code uses it.

  # One node, since new versions can land only together with the code that they need.
  - id: bump
    depends_on: [survey]
    agent: devops
    timeout_seconds: 3600
    prompt: |
      Raise the dependencies that the survey below lists.

      Edit the manifests, and have the project's own package manager write the lock files; never edit those by hand.
      Install the result, run the project's checks, and adapt the code to what changed. Leave a package as it was if
      it would need a test to be weakened, or cannot be installed. End with what you raised, what you left, and why.

  - id: review
    depends_on: [bump]
    agent: reviewer
    prompt: |
      Check the report below against the latest commit whose message has the trailer `Bernstein-Task: bump`.
      Change no file.

      See that manifests and lock files agree, and that no package changed its source. End with the versions before
      and after, any package that is new, and what a person should try by hand. If nothing was raised, say why.
