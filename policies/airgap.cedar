// --profile airgap. It adds to `standard`: nothing is reached unless the operator named it.

@id("airgap-confined")
@reason("an air gap needs a sandbox that confines files, network and processes")
forbid (
  principal,
  action in [
    Action::"start_run", Action::"resume_run", Action::"route", Action::"spawn", Action::"check", Action::"set_up",
    Action::"hook"
  ],
  resource
)
unless { context.confined };

@id("airgap-no-wildcard")
@reason("an air gap cannot allow any network")
forbid (principal, action in [Action::"start_run", Action::"resume_run"], resource)
when { context.any_network };

@id("airgap-endpoints-named")
@reason("an air gap reaches only the model endpoints that --allow-network names")
forbid (principal, action in [Action::"start_run", Action::"resume_run"], resource)
unless { context.unnamed_endpoints.isEmpty() };

@id("airgap-call-named")
@reason("no --allow-network names this endpoint")
forbid (principal, action in [Action::"call_model", Action::"timestamp", Action::"probe"], resource)
unless { context.named };

@id("airgap-known-fields")
@reason("an air gap passes on only the request fields that the gateway knows to be harmless")
forbid (principal, action == Action::"call_model", resource)
unless { context.unknown_fields.isEmpty() };

@id("airgap-token-service-named")
@reason("no --allow-network names this token service")
forbid (principal, action == Action::"fetch_credential", resource)
unless { context.named };

@id("airgap-sink-named")
@reason("no --allow-network names this sink")
forbid (principal, action in [Action::"upload", Action::"read_sink", Action::"erase_copies"], resource)
unless { context.named };

@id("airgap-builds-offline")
@reason("in an air gap an image is built with --offline")
forbid (principal, action == Action::"build_image", resource)
when { context.network };

@id("airgap-service-named")
@reason("no --allow-network names this service")
forbid (principal, action == Action::"contact", resource)
unless { context.named };

@id("airgap-proxy-named")
@reason("no --allow-network names the proxy that this connection would go through")
forbid (principal, action == Action::"connect", resource)
unless { context.proxy_named };

@id("airgap-tokens")
@reason("an air gap needs to know who gives each command")
forbid (principal, action == Action::"listen", resource)
unless { context.authenticated };
