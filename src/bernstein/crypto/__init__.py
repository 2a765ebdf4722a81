"""Pure formats built on library primitives: canonical JSON, JWS, DSSE, Merkle trees and signed notes."""
