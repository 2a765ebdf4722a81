"""Checks before a run that its budget can count what its agents will spend."""

from collections.abc import Iterator

from bernstein.agents.catalog import built_in
from bernstein.engine.preflight.credentials import AgentCredentials
from bernstein.errors import UsageError
from bernstein.evidence.records.environment import RecordedEnvironment
from bernstein.evidence.records.money import Usage
from bernstein.evidence.records.spec import RunSpec
from bernstein.gateway.pricing import Prices, similar_priced_model
from bernstein.scheduler.routing import possible_routings


def check_budgets(spec: RunSpec, environment: RecordedEnvironment, credentials: AgentCredentials) -> list[str]:
    """Return a warning for each agent and model whose cost a budget cannot count exactly.

    Raises:
        UsageError: A budget of money could not count a named model at all, and there is no budget of tokens.
    """
    counts_money = environment.budget is not None or spec.task_budget is not None
    if not counts_money and environment.token_budget is None:
        return []
    warnings = set()
    for agent, model in {(agent, model) for agent, model, *_ in possible_routings(spec) if agent in spec.real_agents}:
        unlimited = "its cost is unknown and the budget cannot limit it"
        if agent in credentials.logins:
            kind = "key" if spec.agents[agent].own_key else "login"
            warnings.add(f'agent "{agent}" uses its own {kind}, so while it works {unlimited}')
        elif agent not in credentials.access:
            warnings.add(f'agent "{agent}" has no `provider`, so {unlimited}')
        elif counts_money:
            warnings.update(_price_warnings(spec, environment, credentials, agent, model))
    return sorted(warnings)


def _price_warnings(
    spec: RunSpec, environment: RecordedEnvironment, credentials: AgentCredentials, agent: str, model: str | None
) -> Iterator[str]:
    has_token_budget = environment.token_budget is not None
    outcome = "only the budget of tokens limits it" if has_token_budget else "the run pauses after its first call"
    if_unpriced = f"If that has no price (see `prices`), {outcome}"
    if model is None or spec.side_models or (spec.agents[agent].side_models and agent not in built_in()):
        yield f'agent "{agent}" chooses its own model. {if_unpriced}'
    if model is None:
        return
    account, prices = credentials.access[agent].main, Prices(spec.prices)
    model = account.api.deployed_name(model)
    if prices.cost_of_usage(account, model, Usage()) is not None:
        return
    plain_name = account.api.plain_model_name(model)
    if similar_model := similar_priced_model(plain_name):
        # The agent resolves a short name such as `sonnet` itself, and the reply then names a model with a price.
        if any(character.isdigit() for character in plain_name.partition("[")[0]):
            effect = f"its cost is unknown and the budget counts it as {similar_model}"
            yield f'model "{model}" has no price, so {effect}. Add it under `prices`'
    elif account.endpoint.cloud == "azure":
        yield f'the deployment "{model}" costs what its model does. {if_unpriced}'
    elif has_token_budget:
        yield f'model "{model}" has no price, so only the budget of tokens limits it'
    else:
        raise UsageError(
            f'model "{model}" has no price, so the budget cannot limit it. '
            "Add it under `prices`, or limit its tokens with --token-budget."
        )


def lowered_prices(spec: RunSpec, credentials: AgentCredentials) -> list[str]:
    """Return the models whose list price the settings lower, which they can do only once they are trusted."""
    sample = Usage(input=1000, output=1000)
    if_trusted, if_untrusted = Prices(spec.prices, may_lower=True), Prices(spec.prices)
    lowered = {
        model
        for access in credentials.access.values()
        for model in spec.prices
        if if_trusted.cost_of_usage(access.main, model, sample)
        != if_untrusted.cost_of_usage(access.main, model, sample)
    }
    return sorted(lowered)
