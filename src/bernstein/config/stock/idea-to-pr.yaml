name: idea-to-pr
description: Turn an idea into a designed, tested, reviewed and documented change.
version: "1.0.0"
nodes:
  - id: design
    agent: architect
    prompt: |
      Design the smallest change that delivers this idea. Change no file.

      {goal}

      Read the code that it touches, and the project's notes for contributors. End with a design that another engineer
      can follow alone: the behaviour that users will see, the files to change, the existing code to reuse, the cases
      to test, and what you leave out. Where the idea can be read in two ways, choose one and say which.

  - id: implement
    depends_on: [design]
    agent: backend
    timeout_seconds: 3600
    prompt: |
      Implement this idea, with tests.

      {goal}

      Follow the design below, unless the code shows it to be wrong. Use the project's own style and test framework.
      Each new test must fail without your change. Run the project's checks before you finish.

  # It judges the code, and not the author's account of it.
  - id: review
    depends_on: [implement]
    agent: reviewer
    fresh_context: true
    prompt: |
      Review the work that was just done for this idea. Change no file.

      {goal}

      It is the latest commit whose message has the trailer `Bernstein-Task: implement`. If the idea is not implemented,
      say so. Look for parts of the idea that are missing, wrong results, unhandled errors, broken callers, and tests
      that cannot fail.

      End with a list of faults, each with its file, its line and a way to show it, or with "No faults".

  - id: revise
    depends_on: [review]
    agent: backend
    prompt: |
      The work for this idea has been reviewed, and the review is below.

      {goal}

      Confirm each fault, mend it, and add a test for it. Say why for any that you leave. If there are none, change
      nothing.

  - id: document
    depends_on: [revise]
    agent: docs
    prompt: |
      This idea has just been implemented; `git log -p` shows how.

      {goal}

      Bring up to date what users read about it: the README, the manual and help texts, and the changelog if the
      project keeps one. Change no behaviour. If users will notice nothing, change nothing.
