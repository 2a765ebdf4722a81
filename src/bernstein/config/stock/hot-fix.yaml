name: hot-fix
description: Find the cause of a bug, and land the smallest fix together with a test that shows it.
version: "1.0.0"
nodes:
  - id: diagnose
    agent: analyst
    timeout_seconds: 900
    prompt: |
      Reproduce this bug, and find its cause. Leave no file changed.

      {goal}

      End with the steps that show it, the file and line at fault, and the smallest safe fix. If you cannot reproduce
      it, say so, and say what you tried.

  # The test and the fix are one node, since a failing test could not land alone.
  - id: fix
    depends_on: [diagnose]
    agent: backend
    prompt: |
      Fix this bug. The diagnosis is below.

      {goal}

      First write a test in the project's own framework, and see it fail because of the bug. Then make the smallest
      change that removes the cause, and run the project's checks. Tidy nothing else.

  - id: confirm
    depends_on: [fix]
    agent: qa
    fresh_context: true
    timeout_seconds: 900
    prompt: |
      This bug should now be fixed, by the latest commit whose message has the trailer `Bernstein-Task: fix`.

      {goal}

      Try to make it happen again, also with neighbouring inputs. If you can, complete the fix and add that case to the
      tests. Otherwise change nothing. End by saying whether the bug is gone, and how you saw that.
