"""Marks a host that could not be restored, so that it takes no run until it is mended."""

import os
from contextlib import suppress
from datetime import UTC, datetime

from tracefleet_shared.durable import write_file
from tracefleet_shared.errors import InputError
from tracefleet_shared.stored import Document
from tracefleet_worker.host.engine.system.state import State, user_name


class Quarantine(Document):
    reason: str
    user: str = "root"
    since: datetime | None = None

    def __str__(self) -> str:
        who = "root" if self.user == "root" else f"{self.user} or root"
        return f"quarantined: {self.reason}. Mend that, then run `experiment recover` as {who}"


def impose(state: State, reason: str) -> Quarantine:
    quarantine = Quarantine(reason=reason, user=user_name(os.geteuid()), since=datetime.now(UTC))
    # On a full disk the journal alone keeps runs away: each start fails to replay it.
    with suppress(OSError):
        write_file(state.quarantine, [quarantine.encode()])
        state.quarantine.chmod(0o644)
    return quarantine


def current(state: State) -> Quarantine | None:
    try:
        return Quarantine.decode(state.quarantine.read_bytes(), str(state.quarantine))
    except FileNotFoundError:
        return None
    except (OSError, InputError) as error:
        return Quarantine(reason=str(error))
