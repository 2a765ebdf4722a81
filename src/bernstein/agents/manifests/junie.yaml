about: Junie, by JetBrains
command: [junie, --skip-update-check, --input-format=text]
model_args: ["--model={model}"]
own_key:
  # Its own Java runtime does not trust the run's certificate authority.
  inside: true
  variables: [JUNIE_API_KEY]
  hosts: [ingrazzio-cloud-prod.labs.jb.gg, api.jetbrains.ai, junie.jetbrains.com]
install: curl -fsSL https://junie.jetbrains.com/install.sh | bash
