"""What the API server does to a manifest before it stores it: defaults, validation and admission."""

from pumice.api.admission.admitting import Admission
from pumice.api.admission.pod_checks import check_pod_spec, check_pod_template
from pumice.api.admission.preparing import prepare
from pumice.api.admission.verdicts import Invalid, Refused

__all__ = ["Admission", "Invalid", "Refused", "check_pod_spec", "check_pod_template", "prepare"]
