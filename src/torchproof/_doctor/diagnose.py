"""The findings for a matrix cell that failed: those that `doctor` would give."""

import logging
from collections.abc import Mapping, Sequence

from torchproof._doctor.checks.host import read_limits
from torchproof._doctor.examination import examine, from_logs
from torchproof._doctor.subject import Subject
from torchproof._model.environment import Environment
from torchproof._model.host import Host
from torchproof._model.result import Finding, ProbeResult

log = logging.getLogger(__name__)


def diagnose(
    environment: Environment,
    host: Host,
    results: Sequence[ProbeResult],
    variables: Mapping[str, str],
) -> tuple[Finding, ...]:
    """Each cause once, root causes first."""
    subject = Subject(environment, host, variables, results, cpu_on_purpose=True)
    try:
        return examine(subject, read_limits()).findings
    except Exception as error:  # the probes' results must be recorded, whatever is found here
        log.warning("could not examine the environment, so only its logs were read: %s", error)
        return tuple(from_logs(subject))
