"""The compliance report, which maps the evidence of verified runs to the controls of a law or a standard."""
