"""The policy gate, the Cedar policies by which it judges actions, and the permits that only it can issue."""
