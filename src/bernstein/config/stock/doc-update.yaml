name: doc-update
description: Find where the documentation and the code disagree, mend the documentation, and try its examples.
version: "1.0.0"
nodes:
  - id: audit
    agent: analyst
    prompt: |
      Compare this project's documentation with its code. Change no file.

      Begin with the README, and with what `git log` shows to have changed lately. End with a list of statements that
      are wrong, features that are not described, and links that lead nowhere. Give for each the page, and the place in
      the code that shows the truth.

  - id: update
    depends_on: [audit]
    agent: docs
    prompt: |
      Mend the documentation where the audit below is right. Check each point against the code first.

      Keep the project's voice and layout, and rewrite only what is wrong or missing. Where a page is generated, edit
      its source. Change no behaviour. If the audit found nothing, change nothing.

  # A new reader knows nothing of the audit.
  - id: try
    depends_on: [update]
    agent: qa
    fresh_context: true
    prompt: |
      Follow the README and the pages that were changed last, as a new user would. Run the commands and examples that
      can run here, in a copy outside the project, and build the documentation there if it has a build.

      Mend each instruction that fails. Change only documentation. End by naming what you could not try.
