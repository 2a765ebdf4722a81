from bernstein.identity.tokens import issue_token, session_of, why_token_invalid
from tests.identity.test_cards_and_tokens import grant, keyrings  # noqa: F401 - a fixture


def test_a_token_is_good_after_its_time_only_while_its_attempt_runs(keyrings):  # noqa: F811
    keys, slept = keyrings[0], grant(issued_at=1, expires_at=2)
    token = issue_token(slept, keys)

    assert why_token_invalid(token, slept, keys, {slept.token_id}) is None
    assert session_of(token, keys) == (slept.run, slept.token_id)
    assert why_token_invalid(token, slept, keys, set()) == "expired"
