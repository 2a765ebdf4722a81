about: Auggie, by Augment Code
command: [auggie, --print, --dont-save-session, "--instruction-file={prompt_file}"]
model_args: ["--model={model}"]
env:
  AUGMENT_DISABLE_AUTO_UPDATE: "1"
own_key:
  variables: [AUGMENT_SESSION_AUTH]
  json_field: accessToken
  hosts: ["*.api.augmentcode.com"]
install: npm install -g @augmentcode/auggie
note: "`auggie token print` gives the key. It uploads the work tree to Augment's index."
mcp: {style: claude, file: .bernstein/mcp.json, args: ["--mcp-config={home}/.bernstein/mcp.json"]}
# These can name programs, which would start beside its key.
set_aside: [.augment/settings.json, .augment/settings.local.json]
