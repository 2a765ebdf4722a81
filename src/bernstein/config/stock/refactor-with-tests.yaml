name: refactor-with-tests
description: Pin today's behaviour with tests, restructure the code, and check that nothing else changed.
version: "1.0.0"
nodes:
  - id: pin
    agent: qa
    prompt: |
      This refactoring is about to be done:

      {goal}

      First add tests that record what the code concerned does today, errors and edge cases included. Use the project's
      own test framework, and go through interfaces that the refactoring will keep. The tests must pass now. Change no
      other code. If the existing tests cover it all, add none. End by naming the tests that guard this code.

  - id: refactor
    depends_on: [pin]
    agent: backend
    timeout_seconds: 3600
    prompt: |
      Do this refactoring, and keep the behaviour exactly as it is.

      {goal}

      Work in small steps, and run the tests after each. Update every caller, and remove the code that is left unused.
      In tests you may change imports and names, and never what they expect. Report any bug that you find, and leave it.

  - id: compare
    depends_on: [refactor]
    agent: reviewer
    fresh_context: true
    prompt: |
      This refactoring was just done, in the latest commit whose message has the trailer `Bernstein-Task: refactor`.

      {goal}

      Compare the code before and after it. Look for behaviour that changed unnoticed: defaults, order, errors, public
      names, and tests that now expect less. Restore any that you find, with a test. Otherwise change nothing.
