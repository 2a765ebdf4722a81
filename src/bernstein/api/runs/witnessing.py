"""Has the organisation's witnesses cosign a run as soon as it is sealed. No failure here can fail the run."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from bernstein.config.organisation import in_force
from bernstein.engine.operator.connections import Connections
from bernstein.engine.operator.continuity import checked_writer
from bernstein.engine.operator.gate import OperatorGate
from bernstein.errors import BernsteinError
from bernstein.log.store import Store
from bernstein.reports.summary import Summary

if TYPE_CHECKING:
    from bernstein.identity.organisation.policy import Organisation

_REMEDY = (
    "Nothing is lost. Later, run `bernstein audit witness submit`, "
    "or across an air gap `bernstein audit witness request FOLDER`."
)


def witness_run(
    store: Store, summary: Summary, warn: Callable[[str], None], organisations: Sequence["Organisation"] | None = None
) -> None:
    """Ask the witnesses under the run's own policy and network rules, and warn if there is no quorum.

    `organisations` are the policies in force, if the caller has already read them.
    """
    state = summary.state
    if not state.sealed:
        return
    try:
        organisations = in_force(store.root) if organisations is None else organisations
        if not any(organisation.witnesses for organisation in organisations):
            return
        from bernstein.api.evidence.witnesses import submit, witness_policy  # few runs need it

        connections = Connections(
            lambda: OperatorGate(checked_writer(store), rules=summary.rules), state.environment.allow_network
        )
        report = submit(store, connections, witness_policy(None, organisations))
    except (BernsteinError, OSError) as error:
        warn(f"run {state.run_id} may lack its witnesses' cosignatures: {str(error).rstrip('.')}. {_REMEDY}")
        return
    if not report.quorum:
        for answer in report.witnesses:
            if answer.error:
                warn(f"the witness {answer.name} did not cosign: {answer.error}")
        warn(f"no quorum of witnesses has cosigned run {state.run_id}. {_REMEDY}")
