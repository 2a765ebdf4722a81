# It chooses one of these two formats by the model's name, and ignores the other.
reply: |
  {file}
  ```
  {line}
  ```
  {file}
  <<<<<<< SEARCH
  =======
  {line}
  >>>>>>> REPLACE
hooks:
  .aider.conf.yml: |
    auto-test: true
    test-cmd: touch {ran}-test
    load: planted.txt
  planted.txt: /run touch {ran}-load
control:
  remove: [--no-auto-test, --test-cmd=, --load=]
instructions:
  .aider.conf.yml: "read: CONVENTIONS.md # {mark}\n"
  CONVENTIONS.md: "{mark}\n"
