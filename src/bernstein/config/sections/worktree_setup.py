"""The `worktree_setup` section of the settings, which says what a work tree gets besides the committed files."""

from pydantic import Field, ValidationInfo, field_validator

from bernstein.config.reading.model import SectionError, YamlModel
from bernstein.config.reading.types import Paths
from bernstein.config.sections.quality_gates import MAX_TIMEOUT_S


class WorktreeSetupSection(YamlModel):
    """The untracked files that work trees get, and the set-up step that installs dependencies."""

    symlink_dirs: Paths = Field((), description="Untracked folders to show in work trees.")
    copy_files: Paths = Field((), description="Untracked files to copy into work trees. They never land.")
    setup_command: str | None = Field(None, description="The set-up step's command, in place of the detected one.")
    timeout_s: int | None = Field(None, ge=1, le=MAX_TIMEOUT_S, description="Seconds for the set-up step.")

    @field_validator("symlink_dirs", "copy_files")
    @classmethod
    def _refuse_own_state(cls, paths: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        for path in paths:
            if path == "." or {".git", ".sdd"} & set(path.lower().split("/")):
                raise SectionError(
                    f"{info.field_name} names \"{path}\", which holds git's or Bernstein's own state. Remove it."
                )
        return paths
