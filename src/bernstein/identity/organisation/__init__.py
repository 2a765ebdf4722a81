"""An organisation's signed policy: its people and their keys, its rules, and its administrators' signatures."""
