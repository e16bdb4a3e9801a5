"""What a check finds, and what no check can."""

from dataclasses import dataclass, field
from typing import Literal

LIMITS = (
    "Hashes show that the store and the report agree. They are not signatures: whoever holds the files can "
    "rewrite the records, the lock and the report together.",
    "They cannot show that a metric was measured as recorded. Only a replay does, for the runs that it "
    "retrains, and exactly only on the recorded hardware and software.",
    "They cannot show when the protocol was frozen, or that no other study was run and discarded. Compare "
    "the registration's hash with one that was published before the runs.",
    "They cannot show that the code is right: the audit selects and tests with the report's own code. "
    "A bundle's script repeats the test without it.",
)


@dataclass
class Check:
    name: str
    claim: str = ""  # what holds if there is no fault; empty if the check could not be made
    faults: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what a reviewer should know, though it is no fault

    @property
    def state(self) -> Literal["ok", "fault", "not checked"]:
        if self.faults:
            return "fault"
        return "ok" if self.claim else "not checked"
