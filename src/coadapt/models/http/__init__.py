"""Any `Model`, served in the OpenAI and Anthropic protocols."""

from coadapt.models.http.door import Defaults
from coadapt.models.http.server import ModelServer, Standing, serve_models

__all__ = ["Defaults", "ModelServer", "Standing", "serve_models"]
