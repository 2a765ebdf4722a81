"""Gives the server the keys for its own signed card. Anyone may ask for that, so errors here never name their cause."""

from typing import Any

from bernstein.api.serving.projection import RunProjection
from bernstein.crypto.canonical import jcs
from bernstein.crypto.jws import sign_detached
from bernstein.errors import BernsteinError, RequestError
from bernstein.identity.key_history import KeyHistory


def _key_history(projection: RunProjection) -> KeyHistory:
    # An old view could name a key that has been revoked since.
    view = projection.refresh()
    if view.problem:
        raise RequestError(503, "the log cannot be followed, so its keys are not known. GET /status says why.")
    return view.key_history


def current_card_jwks(projection: RunProjection) -> dict[str, Any]:
    """Return a JWK set that holds only the key that signs cards now."""
    keys = _key_history(projection).current.document["jwks"]["keys"]
    return {"keys": [key for key in keys if key["alg"] == "EdDSA"]}


def all_public_jwks(projection: RunProjection) -> Any:
    """Return the JWK set of `keys export`."""
    return _key_history(projection).export()["jwks"]


class ServerCardSigner:
    """Signs the server's card with the log's current card key."""

    def __init__(self, projection: RunProjection) -> None:
        key_history = _key_history(projection)
        try:
            self._keys = key_history.private_keys()
            self._keys.unlock()
        except (BernsteinError, OSError) as error:
            raise RequestError(
                503, "the card's key cannot be read. The operator can run `bernstein doctor`."
            ) from error
        self.log_origin = self._keys.origin
        self.key_id = self._keys.card_jwk["kid"]

    def sign(self, card: dict[str, Any], jws_type: str) -> str:
        """Return a detached JWS over the card's canonical JSON."""
        return sign_detached(jcs(card), self._keys.card, {"kid": self.key_id, "typ": jws_type})
