about: Auggie, by Augment Code
command: [auggie, --print, --dont-save-session, "--instruction-file={prompt_file}"]
model_args: ["--model={model}"]
env:
  # Without this, its first requests ignore the proxy.
  NODE_USE_ENV_PROXY: "1"
  AUGMENT_DISABLE_AUTO_UPDATE: "1"
own_key:
  variables: [AUGMENT_SESSION_AUTH]
  json_field: accessToken
  hosts: ["*.api.augmentcode.com"]
install: npm install -g @augmentcode/auggie
note: "`auggie token print` gives the key. It uploads the work tree to Augment's index. Use Node 24 or later."
mcp: {style: claude, file: .bernstein/mcp.json, args: ["--mcp-config={home}/.bernstein/mcp.json"]}
# These can name programs, which would start beside its key.
set_aside: [.augment/settings.json, .augment/settings.local.json]
