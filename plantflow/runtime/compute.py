"""The `compute` block of params.yaml."""

from collections.abc import Mapping
from typing import Literal

from pydantic import Field, ValidationError

from plantflow.runtime.errors import UserError
from plantflow.runtime.options import Options


class ComputeSettings(Options):
    """Changing these reruns nothing. `PLANTFLOW_<KEY>` in the environment overrides each."""

    device: Literal["auto", "cpu", "cuda"] = Field(
        "auto", description="Where networks run. `auto` selects CUDA if a GPU is usable."
    )
    workers: int | None = Field(None, ge=1, description="Cores to use; all if not given.")
    memo_gb: float = Field(20, ge=0, description="The memo is reduced to this size after each run.")
    scheduler: str | None = Field(
        None, description="A Dask scheduler's address, or its .json file, to run the folds on."
    )
    gpus_per_fold: int = Field(0, ge=0, description="Dask `GPU` resources that each fold claims.")
    worker_timeout: float = Field(
        30, gt=0, description="Minutes without a GPU worker or Dask worker before a run fails."
    )

    def apply_overrides(self, environment: Mapping[str, str]) -> ComputeSettings:
        """Return a copy in which the `PLANTFLOW_<KEY>` variables of `environment` take effect."""
        overrides = {key: environment.get(_get_variable_name(key)) for key in self.model_dump()}
        values = self.model_dump() | {key: value for key, value in overrides.items() if value}
        try:
            return self.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
            raise UserError(f"{_get_variable_name(first['loc'][0])}: {first['msg']}.") from None


def _get_variable_name(key: object) -> str:
    return f"PLANTFLOW_{key}".upper()
