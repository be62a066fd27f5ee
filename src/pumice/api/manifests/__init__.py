"""Reading manifests and configurations from files, with the meaning that they have to kubectl."""

from pumice.api.manifests.documents import Document, parse_documents, read_documents, read_embedded
from pumice.api.manifests.reader import Manifests, read_manifests, salvage_manifests

__all__ = [
    "Document",
    "Manifests",
    "parse_documents",
    "read_documents",
    "read_embedded",
    "read_manifests",
    "salvage_manifests",
]
