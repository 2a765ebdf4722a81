// --profile regulated. It adds to `standard`: what lands was confined, metered, checked, and signed by a second person.

@id("regulated-confined")
@reason("regulated work needs a sandbox that confines files, network and processes")
forbid (
  principal,
  action in [
    Action::"start_run", Action::"resume_run", Action::"route", Action::"spawn", Action::"check", Action::"set_up",
    Action::"hook"
  ],
  resource
)
unless { context.confined };

@id("regulated-no-wildcard")
@reason("with any network open, an agent could use a model unobserved")
forbid (principal, action in [Action::"start_run", Action::"resume_run"], resource)
when { context.any_network };

@id("regulated-metered")
@reason("every agent must reach its model through the gateway, so it needs a `provider`, and no login or key of its own")
forbid (principal, action in [Action::"start_run", Action::"resume_run"], resource)
unless { context.unmetered_agents.isEmpty() };

@id("regulated-observed")
@reason("the gateway observed no model usage for this work")
forbid (principal, action == Action::"land", resource)
unless { context.usage_source == "observed" };

@id("regulated-no-skipped-gate")
@reason("no gate may be skipped")
forbid (principal, action in [Action::"start_run", Action::"resume_run"], resource)
unless { context.skipped_gates.isEmpty() };

@id("regulated-checks-named")
@reason("every task needs a check, so name one under quality_gates, or give each step completion_signals")
forbid (principal, action in [Action::"start_run", Action::"resume_run"], resource)
when { context.unchecked_tasks };

@id("regulated-checked")
@reason("no check passed on this work")
forbid (principal, action == Action::"land", resource)
when { context.checks.isEmpty() };

@id("regulated-merge-checked")
@reason("your branch moved, and there is no gate to check the merge")
forbid (principal, action == Action::"promote", resource)
when { context.unchecked_merge };

@id("regulated-signed-start")
@reason("whoever starts the run must sign for it, so that approvers can be told apart from them")
forbid (principal, action in [Action::"start_run", Action::"resume_run"], resource)
when { context.started_by == "" };

@id("regulated-approval")
@reason("a person other than the one who started the run must sign this change")
forbid (principal, action == Action::"land", resource)
unless { context.approvals >= 1 };

@id("regulated-evolve")
@reason("under regulated, a person approves every change to routing and prompts")
forbid (principal, action in [Action::"try_change", Action::"apply_change"], resource)
unless { context.approved };

@id("regulated-tokens")
@reason("regulated work needs to know who gives each command")
forbid (principal, action == Action::"listen", resource)
unless { context.authenticated };
