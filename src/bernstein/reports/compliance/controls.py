"""The table of controls. Both the report and `docs/compliance/` are generated from it.

The wording of each control is our own summary, and not the text of the law or the standard.
"""

from dataclasses import dataclass

SUPPORTED = "supported"
PARTLY = "partly supported"
NOT_COVERED = "not covered"
STATUSES = (SUPPORTED, PARTLY, NOT_COVERED)


@dataclass(frozen=True)
class Control:
    """One requirement of a law or a standard, and the evidence that Bernstein has for it."""

    id: str
    asks: str
    """What the control requires, in short."""
    evidence: tuple[str, ...]
    """The ids of the measures, in `measures.py`, that support the control."""
    duty: str
    """What the organisation must still do itself."""
    fully_supportable: bool = False
    """Whether the evidence can cover all that the control asks of agents' work. If not, support is at most partial."""

    @property
    def at_best(self) -> str:
        """The best status that a report can give this control."""
        if self.fully_supportable:
            return SUPPORTED
        return PARTLY if self.evidence else NOT_COVERED


@dataclass(frozen=True)
class Framework:
    """A law or a standard, with the controls that bear on agents' work."""

    id: str
    title: str
    scope: str
    source: str
    """The text from which the controls' summaries were written."""
    controls: tuple[Control, ...]


_EU_SOURCE = "The summaries follow a third party's copy of EUR-Lex from February 2026, and not the Official Journal."
_NO_ALERTS = "Bernstein raises no alert. Read the denials and exceptions, or feed `audit siem` to your monitoring."
_RETENTION = (
    "Choose a period, and keep `.sdd/audit/` for that long on storage that the operator cannot alter. Bernstein "
    "deletes no record: `audit archive` only compresses, and a legal hold stops the erasure of text."
)

SOC2 = Framework(
    "soc2",
    "SOC 2",
    "The criteria on monitoring, operations and change. CC8.1 fits agents' code best. None of them names a retention "
    "period. Only your auditor can give an opinion.",
    "The summaries follow public transcriptions of the 2017 Trust Services Criteria, with the 2022 points of focus.",
    (
        Control(
            "CC4.1",
            "Evaluate whether controls exist and work",
            ("logged", "in-git", "witnessed"),
            "Make and read this report on a schedule, and evaluate the controls that lie outside Bernstein.",
        ),
        Control(
            "CC4.2",
            "Report deficiencies promptly to those who must correct them",
            (),
            "The report lists exceptions and sends them to nobody. Assign each one, and track it.",
        ),
        Control(
            "CC7.1",
            "Detect changes that add vulnerabilities, and exposure to new ones",
            ("recorded", "in-git", "checks-intact"),
            "Scan for vulnerabilities and unknown components, as a check or elsewhere, and watch deployed systems.",
        ),
        Control(
            "CC7.2",
            "Watch for anomalies, and analyse whether they are security events",
            ("egress", "observed"),
            _NO_ALERTS,
        ),
        Control(
            "CC7.3",
            "Judge whether events are incidents, and act",
            (),
            "Run your own incident process. The log can be one of its sources.",
        ),
        Control(
            "CC8.1",
            "Changes are authorised, documented, tested, approved and implemented",
            ("logged", "recorded", "tested", "approved", "independent"),
            "Decide who may approve and which tests suffice. Cover design, deployment, emergencies and people's work.",
            fully_supportable=True,
        ),
    ),
)

DORA = Framework(
    "dora",
    "DORA",
    "Regulation (EU) 2022/2554 binds financial entities, and has applied since 17 January 2025. RTS is its technical "
    "standard on ICT risk management, 2024/1774.",
    _EU_SOURCE,
    (
        Control(
            "Art. 9(4)(c)",
            "Limit access to what the function needs",
            ("confined", "least-access", "egress", "no-trifecta"),
            "Decide what is mounted and which hosts are allowed. An agent can read the whole repository.",
            fully_supportable=True,
        ),
        Control(
            "Art. 9(4)(d)",
            "Authenticate strongly, and protect keys",
            ("least-access", "independent"),
            "Authenticate operators, and protect the key folder and approvers' keys. Bernstein's keys are plain files.",
        ),
        Control(
            "Art. 9(4)(e)",
            "Each ICT change is recorded, tested, assessed, approved, implemented and verified",
            ("logged", "recorded", "tested", "approved", "independent", "in-git"),
            "Have management approve the process. Assess each change's risk. Cover deployment and people's work.",
            fully_supportable=True,
        ),
        Control("Art. 10", "Detect anomalies promptly, with thresholds and alerts", ("egress", "capped"), _NO_ALERTS),
        Control(
            "Art. 17",
            "Record, classify and escalate incidents, and find their causes",
            (),
            "Run your own incident process. The log can be one of its sources.",
        ),
        Control("RTS Art. 12(2)(a)", "Define what is logged, for how long, and how it is handled", (), _RETENTION),
        Control(
            "RTS Art. 12(2)(b), (c)",
            "Log access, changes, operations and network events in enough detail",
            ("logged", "recorded", "observed", "egress"),
            "Log capacity and people's access. The commands that an agent runs inside its sandbox are not recorded.",
        ),
        Control(
            "RTS Art. 12(2)(d)",
            "Protect logs from tampering, deletion and unauthorised access",
            ("logged", "witnessed"),
            "Tampering and deletion are detected, and not prevented. Restrict access, and lock a sink.",
        ),
        Control(
            "RTS Art. 12(2)(e)",
            "Detect failure of the logging system",
            ("logged",),
            "No action happens unless its record is on disk, so a run stops when logging fails. Watch for such stops.",
            fully_supportable=True,
        ),
        Control(
            "RTS Art. 12(2)(f)",
            "Synchronise clocks to a documented, reliable source",
            ("timestamped",),
            "Records carry the machine's time. Synchronise that clock, and document its source.",
        ),
        Control(
            "RTS Art. 16(3)",
            "Review source code, with static and dynamic testing",
            ("tested", "approved"),
            "Bernstein cannot tell what kind of test a command is. Configure both kinds, and act on their findings.",
        ),
        Control(
            "RTS Art. 16(7)",
            "Protect the integrity of source code",
            ("recorded", "in-git", "confined", "checks-intact"),
            "Protect your branches and your forge.",
            fully_supportable=True,
        ),
        Control(
            "RTS Art. 17(1)(b)",
            "Approvers are independent of those who request and implement a change",
            ("independent",),
            "Keep the list of approvers, and see that each key belongs to one person, who did not ask for the change.",
            fully_supportable=True,
        ),
        Control(
            "RTS Art. 17(1)(c), (d)",
            "Changes are tested, and their purpose, scope and timeline recorded",
            ("tested", "recorded", "prompts-kept"),
            "Define roles, quality assurance and the expected outcome of each change.",
        ),
        Control(
            "RTS Art. 17(1)(a), (e) to (h)",
            "Check security requirements and effects, plan a fall-back, and govern emergency changes",
            (),
            "Write and follow those procedures. Each task lands as one commit, which git can revert.",
        ),
    ),
)

NIS2 = Framework(
    "nis2",
    "NIS2",
    "Directive (EU) 2022/2555 binds essential and important entities through national law. Article 21 asks for "
    "proportionate measures and mentions neither logs nor retention. Implementing acts are not mapped here.",
    _EU_SOURCE,
    (
        Control(
            "Art. 21(2)(a), (c), (g)",
            "Risk policies, business continuity, cyber hygiene and training",
            (),
            "All of these are your duty. Back up the log and the keys.",
        ),
        Control(
            "Art. 21(2)(b)",
            "Incident handling",
            ("logged", "prompts-kept", "traced"),
            "The evidence shows what an agent was told and changed, and `lineage affected` finds the work that a bad "
            "input reached. Detect and handle incidents yourself.",
        ),
        Control(
            "Art. 21(2)(d)",
            "Supply chain security",
            ("observed", "egress"),
            "Assess the makers of agents and models, and the packages that a change adds.",
        ),
        Control(
            "Art. 21(2)(e)",
            "Security in acquisition, development and maintenance",
            ("recorded", "tested", "approved", "confined", "in-git"),
            "Cover acquisition, people's changes, and the handling and disclosure of vulnerabilities.",
        ),
        Control(
            "Art. 21(2)(f)",
            "Assess whether the measures work",
            ("logged", "witnessed"),
            "Make and read this report on a schedule, and assess the measures that lie outside Bernstein.",
        ),
        Control(
            "Art. 21(2)(h)",
            "Policies on cryptography",
            (),
            "Write the policy. Bernstein signs its evidence, and does not encrypt it.",
        ),
        Control(
            "Art. 21(2)(i)",
            "Personnel security, access control and asset management",
            ("confined", "least-access", "independent"),
            "Cover people and assets.",
        ),
        Control(
            "Art. 21(2)(j)",
            "Multi-factor authentication",
            (),
            "Require it on operators' machines and on your forge. Bernstein has no login of its own.",
        ),
        Control(
            "Art. 23(4)",
            "Warn within 24 hours, notify within 72, and report a month after that",
            (),
            "Report incidents yourself. A bundle can go with the report.",
        ),
    ),
)

EU_AI_ACT = Framework(
    "eu-ai-act",
    "EU AI Act",
    "These articles of Regulation (EU) 2024/1689 bind only high-risk systems, which a coding assistant ordinarily is "
    "not. A log of how software was written is not that software's own log under Article 12.",
    _EU_SOURCE + " By second-hand reports, Regulation 2026/1744 moved these duties to 2 December 2027 (Annex III) and "
    "2 August 2028 (Annex I). We have not confirmed whether it reworded them.",
    (
        Control(
            "Art. 12(1)",
            "The system can log events automatically",
            ("logged", "observed"),
            "Decide whether your use is high-risk. An agent that is started outside Bernstein leaves no record.",
            fully_supportable=True,
        ),
        Control(
            "Art. 12(2)",
            "The logs suffice to spot risks and substantial modifications, and to monitor the system",
            ("logged", "recorded", "observed", "prompts-kept", "egress"),
            "Decide which events matter for your risks, and monitor them. Model requests are kept only as digests.",
        ),
        Control(
            "Art. 12(3), 14(5)",
            "Further fields, and a check by two people, for biometric identification",
            (),
            "These apply only to systems under Annex III point 1(a).",
        ),
        Control(
            "Art. 14(4)",
            "People can understand, monitor, override and stop the system",
            ("approved", "recorded", "prompts-kept"),
            "Appoint and train overseers, and keep them alert to automation bias. `reject` and `stop` are their tools.",
        ),
        Control(
            "Art. 19, 26(6)",
            "Keep the logs for at least six months, unless other law says otherwise",
            (),
            _RETENTION,
        ),
    ),
)

OWASP = Framework(
    "owasp-agentic",
    "OWASP Top 10 for Agentic Applications",
    "The 2026 list is guidance, and not law. Each entry is a risk, so support means that a mitigation was in force, "
    "and never that the risk is gone.",
    "The names follow second-hand accounts of the list of 9 December 2025, whose wording varies a little.",
    (
        Control(
            "ASI01",
            "Agent goal hijack",
            ("no-trifecta", "egress", "approved", "prompts-kept"),
            "Bernstein cannot stop an agent from being manipulated, and only limits the harm. Read what you approve.",
        ),
        Control(
            "ASI02",
            "Tool misuse and exploitation",
            ("confined", "egress", "no-trifecta", "capped"),
            "Inside its sandbox an agent may run any command, and those are not judged one by one.",
        ),
        Control(
            "ASI03",
            "Identity and privilege abuse",
            ("confined", "least-access"),
            "Keep secrets out of the repository, the mounts and `copy_files`, and protect the operator's account.",
            fully_supportable=True,
        ),
        Control(
            "ASI04",
            "Agentic supply chain vulnerabilities",
            ("confined", "egress", "observed", "traced"),
            "Vet and pin the agents, models, skills, MCP servers and packages that you use. A skill's digest says "
            "which was offered, and not that it is safe. Agents' and MCP servers' programs have no recorded digest.",
        ),
        Control(
            "ASI05",
            "Unexpected code execution",
            ("confined", "egress"),
            "The sandbox shares the host's kernel, so patch it. Read landed code before you run it outside.",
            fully_supportable=True,
        ),
        Control(
            "ASI06",
            "Memory and context poisoning",
            ("confined", "no-trifecta", "prompts-kept", "traced", "recorded", "approved"),
            "A confined agent starts with a fresh home folder, but what lands in the repository can steer later ones. "
            "`lineage affected` traces a poisoned skill, chunk or cached plan, and does not prevent one. What an agent "
            "opens by itself is not recorded, so review skills and agents' instruction files.",
        ),
        Control(
            "ASI07",
            "Insecure inter-agent communication",
            ("confined", "least-access", "egress"),
            "Confined agents have no direct channel. Plans, reviews, landed files and allowed hosts still carry text.",
        ),
        Control(
            "ASI08",
            "Cascading failures",
            ("tested", "capped", "breaker"),
            "Choose caps and checks that fit, and guard what lies downstream of your branch.",
        ),
        Control(
            "ASI09",
            "Human-agent trust exploitation",
            ("tested", "observed", "independent"),
            "Approvers see the patch, and not the agent's account of it. Give them the time to read it.",
        ),
        Control(
            "ASI10",
            "Rogue agents",
            ("logged", "confined", "least-access", "checks-intact", "capped"),
            "Code under test can cheat its tests. " + _NO_ALERTS,
        ),
    ),
)

FRAMEWORKS = {framework.id: framework for framework in (SOC2, DORA, NIS2, EU_AI_ACT, OWASP)}


@dataclass(frozen=True)
class Standard:
    """A format that the evidence follows. An entry with no tests is a standard that Bernstein does not implement."""

    name: str
    use: str
    records: tuple[str, ...] = ()
    tests: tuple[str, ...] = ()


STANDARDS = (
    Standard(
        "RFC 2104, HMAC",
        "Chains each record to the one before",
        ("log.created",),
        ("test_hmac", "test_the_log_is_format_1_to_the_letter"),
    ),
    Standard(
        "RFC 8785, canonical JSON",
        "The bytes of every record and card",
        ("attempt.prepared",),
        ("test_canonical_json",),
    ),
    Standard(
        "RFC 6962, Merkle tree",
        "Checkpoints, and the proof that a bundle's seal is in one",
        ("run.sealed",),
        ("test_merkle_roots", "test_merkle_inclusion_proofs"),
    ),
    Standard(
        "RFC 8032, Ed25519",
        "Signs checkpoints, bundles, cards and the rotation of keys",
        ("log.created", "keys.rotated"),
        ("test_signed_notes", "test_no_bit_of_a_checkpoint_can_change"),
    ),
    Standard(
        "RFC 7515 Appendix F and RFC 8037, detached JWS with EdDSA",
        "The signature of each agent card",
        ("attempt.prepared",),
        ("test_detached_jws", "test_other_libraries_verify_a_real_runs_card_and_token"),
    ),
    Standard(
        "RFC 7519, JWT",
        "Each attempt's session token. Only its id is logged",
        ("gate.decision:spawn", "gate.decision:call_model"),
        ("test_a_token_holds_only_for_its_own_grant",),
    ),
    Standard(
        "RFC 3161, timestamps",
        "An authority's word on when a checkpoint existed",
        ("log.timestamped",),
        ("test_a_timestamp_verifies_with_us_and_with_openssl_and_only_under_its_own_root",),
    ),
    Standard(
        "RFC 7636, PKCE",
        "It protects OAuth's authorization-code flow, which Bernstein does not have. Session tokens are made locally",
    ),
    Standard(
        "RFC 8707, resource indicators",
        "It is a parameter of OAuth requests, which Bernstein does not serve. Checking a token's audience, as the "
        "gateway does, is not that",
    ),
)
