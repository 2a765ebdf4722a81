// Always in force. Whatever is not permitted here is denied, and a `forbid` outranks every `permit`.

@id("operator-runs")
permit (principal == Actor::"operator", action in [Action::"start_run", Action::"resume_run", Action::"check"], resource);

@id("operator-keeps-evidence")
permit (
  principal == Actor::"operator",
  action in [
    Action::"rotate_keys", Action::"revoke_key", Action::"erase", Action::"timestamp", Action::"keep_evidence",
    Action::"archive", Action::"set_retention", Action::"hold", Action::"release_hold", Action::"add_sink",
    Action::"remove_sink", Action::"upload", Action::"read_sink", Action::"erase_copies",
    Action::"request_cosignatures", Action::"keep_cosignatures"
  ],
  resource
);

@id("operator-sets-up")
permit (principal == Actor::"operator", action in [Action::"trust", Action::"remember", Action::"probe"], resource);

@id("operator-builds")
permit (principal == Actor::"operator", action == Action::"build_image", resource);

@id("operator-contacts")
permit (principal == Actor::"operator", action == Action::"contact", resource);

@id("operator-evolves")
permit (
  principal == Actor::"operator",
  action in [
    Action::"propose_change", Action::"approve_change", Action::"reject_change", Action::"try_change",
    Action::"apply_change", Action::"revert_change", Action::"close_breaker"
  ],
  resource
);

@id("hooks-fire")
permit (principal, action == Action::"hook", resource)
when { principal == Actor::"scheduler" || principal == Actor::"operator" };

@id("operator-tracks-pulls")
permit (
  principal == Actor::"operator",
  action in [Action::"track_pull", Action::"give_up_pull", Action::"forget_pull"],
  resource
);

@id("operator-takes-webhooks")
permit (principal == Actor::"operator", action == Action::"take_webhook", resource);

@id("operator-schedules")
permit (
  principal == Actor::"operator",
  action in [Action::"add_schedule", Action::"remove_schedule", Action::"fire_schedule", Action::"miss_firings"],
  resource
);

@id("operator-takes-chat")
permit (principal == Actor::"operator", action == Action::"chat_command", resource);

@id("operator-steers")
permit (
  principal == Actor::"operator",
  action in [
    Action::"approve", Action::"reject", Action::"clean", Action::"add_ticket", Action::"claim_ticket",
    Action::"reopen",
    Action::"release_ticket", Action::"abandon", Action::"listen", Action::"announce", Action::"close_task",
    Action::"cancel_task", Action::"block_task", Action::"claim_task", Action::"amend_task"
  ],
  resource
);

@id("operator-and-workers-report")
permit (
  principal,
  action in [Action::"post_tasks", Action::"complete_task", Action::"fail_task", Action::"report_progress"],
  resource
);

@id("scheduler-works")
permit (
  principal == Actor::"scheduler",
  action in [
    Action::"route", Action::"spawn", Action::"collect", Action::"merge", Action::"check", Action::"land",
    Action::"foresee",
    Action::"accept", Action::"retry", Action::"fail", Action::"block", Action::"catch_up", Action::"promote",
    Action::"wait", Action::"set_up", Action::"keep_login", Action::"read", Action::"add_tasks",
    Action::"fetch_credential", Action::"file_tickets", Action::"drop", Action::"pause", Action::"seal"
  ],
  resource
);

@id("agents-call-their-model")
permit (principal, action == Action::"call_model", resource);

@id("agents-use-tools")
permit (principal, action == Action::"use_tool", resource);

@id("allowed-network")
permit (principal, action in [Action::"resolve", Action::"connect"], resource)
when { context.named };

@id("card-required")
@reason("the agent's card does not verify")
forbid (principal, action == Action::"spawn", resource)
unless { context.card_verified };

@id("checks-required")
@reason("the checks have not passed on this tree")
forbid (principal, action in [Action::"land", Action::"accept", Action::"promote"], resource)
unless { context.checks_passed };

@id("read-only-task")
@reason("a read-only task changed files")
forbid (principal, action == Action::"land", resource)
when { context.read_only };

@id("state-is-protected")
@reason("the change touches .sdd/, which holds the evidence")
forbid (principal, action == Action::"land", resource)
unless { context.state_files.isEmpty() };

@id("checks-are-protected")
@reason("the change deletes a test or alters what checks the work, and no person's plan named that file")
forbid (principal, action == Action::"land", resource)
unless { context.check_files.isEmpty() || context.approved };

@id("tests-are-not-weakened")
@reason("the change breaks tests that passed, and removes or skips their assertions")
forbid (principal, action == Action::"land", resource)
unless { context.weakened_tests.isEmpty() || context.approved };

@id("approval-asked")
@reason("the run, the step or the ticket asks for a person's approval")
forbid (principal, action == Action::"land", resource)
when { context.approval_asked && !context.approved };

@id("independent-approver")
@reason("the person who started the run cannot approve its work")
forbid (principal, action == Action::"approve", resource)
when { context.by_starter };

@id("lethal-trifecta")
@reason("private data, untrusted input and a way out other than the model provider would meet in one sandbox")
forbid (
  principal,
  action in [
    Action::"start_run", Action::"resume_run", Action::"route", Action::"spawn", Action::"resolve", Action::"connect"
  ],
  resource
)
when { !context.private_data.isEmpty() && !context.untrusted_input.isEmpty() && !context.outbound.isEmpty() }
unless { context.trifecta_exception != "" }
// `network-not-allowed` denies that connection, and says more.
unless { context has named && !context.named };

@id("token-required")
@reason("the request does not carry this attempt's session token")
forbid (principal, action == Action::"call_model", resource)
unless { context.token == "valid" };

@id("own-models-only")
@reason("the task was given another model; `side_models` in the settings can add this one")
forbid (principal, action == Action::"call_model", resource)
when { context.token == "valid" && !context.model_granted };

@id("no-provider-tools")
@reason("the request asks the provider to reach the network or run code for the agent")
forbid (principal, action == Action::"call_model", resource)
unless { context.provider_tools.isEmpty() };

@id("tainted-known-fields")
@reason("a task with untrusted input may send only the request fields that the gateway knows to be harmless")
forbid (principal, action == Action::"call_model", resource)
unless { context.untrusted_input.isEmpty() || context.unknown_fields.isEmpty() };

@id("readable-tool-calls")
@reason("the call is malformed or too large, or is a script whose single actions the rules about tools cannot judge")
forbid (principal, action == Action::"use_tool", resource)
unless { context.fault == "" };

@id("rejected-tool-call")
@reason("a person rejected this call")
forbid (principal, action == Action::"use_tool", resource)
when { context.rejected };

@id("run-budget")
@reason("the run's budget is spent")
forbid (principal, action == Action::"call_model", resource)
when { context.run_budget_spent };

@id("task-budget")
@reason("the task has spent its max_cost_per_agent")
forbid (principal, action == Action::"call_model", resource)
when { context.task_budget_spent };

@id("network-not-allowed")
@reason("a sandbox reaches only what the operator allowed")
forbid (principal, action in [Action::"resolve", Action::"connect"], resource)
unless { context.named };

@id("private-address")
@reason("the name leads to a private or link-local address, which must be allowed too")
forbid (principal, action == Action::"connect", resource)
when { context.named && !context.upstream && !context.address_allowed };

@id("gateway-only")
@reason("a model endpoint, and the operator's own proxy, can be reached only through the gateway")
forbid (principal, action == Action::"connect", resource)
when { context.upstream };

@id("own-task-only")
@reason("a worker speaks only of its own task, and a subtask stays within that task's limits")
forbid (
  principal,
  action in [Action::"post_tasks", Action::"complete_task", Action::"fail_task", Action::"report_progress"],
  resource
)
unless { context.overreach.isEmpty() };

@id("tokens-required")
@reason("a server without tokens must be on loopback, and out of the agents' reach")
forbid (principal, action == Action::"listen", resource)
unless { context.authenticated || (context.loopback && !context.agents_reach_it) };

@id("evolve-routing-and-prompts-only")
@reason("self-evolution changes only routing and prompts, and anything else is for a person to do")
forbid (principal, action in [Action::"try_change", Action::"apply_change"], resource)
unless { ["routing", "prompt"].contains(context.target) && context.level < 3 };

@id("evolve-trial-first")
@reason("a change of level 1 must pass its trial")
forbid (principal, action == Action::"apply_change", resource)
when { context.level == 1 && !context.trial_passed };

@id("evolve-needs-a-person")
@reason("a change of level 2 needs a person's approval")
forbid (principal, action in [Action::"try_change", Action::"apply_change"], resource)
when { context.level >= 2 && !context.approved };

@id("evolve-breaker")
@reason("after a regression no change begins for a day, and then one at a time until one has held")
forbid (principal, action in [Action::"try_change", Action::"apply_change"], resource)
unless { context.breaker == "closed" || (context.breaker == "half-open" && !context.probing) };

@id("evolve-daily-cap")
@reason("in 24 hours at most five changes of level 0 begin, three of level 1, and one of level 2")
forbid (principal, action in [Action::"try_change", Action::"apply_change"], resource)
when { context.today >= (if context.level == 0 then 5 else if context.level == 1 then 3 else 1) };

@id("replay-needs-it")
@reason("policies, task graphs, cards and timestamps cannot be erased, since verifying needs them")
forbid (principal, action == Action::"erase", resource)
when { context.essential };

@id("run-needs-it")
@reason("a run that is not sealed still needs this text; resume that run and let it finish first")
forbid (principal, action == Action::"erase", resource)
when { context.run_unsealed };

@id("legal-hold")
@reason("a legal hold keeps the evidence as it is")
forbid (principal, action in [Action::"erase", Action::"archive"], resource)
when { context.on_hold };

@id("keys-in-use")
@reason("a run is going and signs with the present keys; stop it first, and resume it afterwards")
forbid (principal, action == Action::"rotate_keys", resource)
when { context.runs_going > 0 };
