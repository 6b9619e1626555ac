"""Atomic output files, and validation of output paths."""

import os
import stat
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import IO
lazy import shutil

from ce_cli.errors import CliError
from ce_cli.readers.integrity import temporary_paths

_STDIN_DESCRIPTOR = 0
_STDOUT_DESCRIPTOR = 1
# Paths that refer to a file that is already open, which must be written in place.
_DESCRIPTOR_PATH_PREFIXES = ("/dev/stderr", "/dev/fd/", "/proc/self/fd/")


def validate_output_paths(outputs: Mapping[str, str | None], inputs: Mapping[str, str]) -> None:
    """Check that each output is writable, and is neither an input nor another output.

    Args:
        outputs: Path for each option, such as "-o". None is standard output.
        inputs: Path for each input name. "-" is standard input.
    """
    input_name_by_file_id = {
        _get_file_id(_STDIN_DESCRIPTOR if path == "-" else path): name
        for name, path in inputs.items()
    }
    option_by_target: dict[tuple[int, int] | str, str] = {}
    for option, path in outputs.items():
        description = "standard output" if path is None else f"{option} {path}"
        file_id = _get_file_id(_STDOUT_DESCRIPTOR if path is None else path)
        if file_id and file_id in input_name_by_file_id:
            raise CliError(
                f"{description} would overwrite the input {input_name_by_file_id[file_id]}; "
                "choose another file"
            )
        if path is None:
            continue
        _validate_writable(path, description)
        first_option = option_by_target.setdefault(file_id or os.path.realpath(path), option)
        if first_option != option:
            raise CliError(f"{description} is also the output file of {first_option}")


@contextmanager
def open_atomic(path: str) -> Iterator[IO[bytes]]:
    """Open `path` for writing, so that it changes only if the `with` block succeeds.

    An existing file keeps its permissions and its owner. A device, a pipe or an open descriptor
    cannot be replaced, and is written directly.
    """
    old_status = os.stat(path) if os.path.exists(path) else None
    if old_status is not None and (
        not stat.S_ISREG(old_status.st_mode) or path.startswith(_DESCRIPTOR_PATH_PREFIXES)
    ):
        with _attribute_errors(path), open(path, "ab") as file:
            yield file
        return

    target_path = os.path.realpath(path)  # replace a symbolic link's target, and keep the link
    temporary_path = os.path.join(os.path.dirname(target_path), f".ce-{os.urandom(6).hex()}")
    temporary_paths.add(temporary_path)
    try:
        with _attribute_errors(path, temporary_path):
            with open(temporary_path, "xb") as file:
                can_replace = old_status is None or _copy_permissions(old_status, temporary_path)
                yield file
            if can_replace:
                os.replace(temporary_path, target_path)
            else:  # without chown, only overwriting the existing file preserves its owner
                shutil.copyfile(temporary_path, target_path)
    finally:
        with suppress(OSError):
            os.unlink(temporary_path)
        temporary_paths.discard(temporary_path)


@contextmanager
def _attribute_errors(path: str, temporary_path: str | None = None) -> Iterator[None]:
    """Set `path` as the filename of an OSError that names no file, or `temporary_path`."""
    try:
        yield
    except OSError as error:
        if error.filename in (None, temporary_path):
            error.filename = path
        raise


def _copy_permissions(source_status: os.stat_result, path: str) -> bool:
    """Give `path` the mode, owner and group in `source_status`. Return False if chown is denied."""
    os.chmod(path, stat.S_IMODE(source_status.st_mode))
    status = os.stat(path)
    ownership = (source_status.st_uid, source_status.st_gid)
    if sys.platform != "win32" and (status.st_uid, status.st_gid) != ownership:
        try:
            os.chown(path, *ownership)
        except PermissionError:
            return False
    return True


def _get_file_id(path_or_descriptor: str | int) -> tuple[int, int] | None:
    """Return (device, inode) for an existing regular file, and None for anything else."""
    try:
        status = os.stat(path_or_descriptor)
    except OSError, ValueError:
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


def _validate_writable(path: str, description: str) -> None:
    """Raise an error that starts with `description` if `open_atomic` cannot write `path`."""
    if os.path.basename(path) in ("", ".", "..") or os.path.isdir(path):
        raise CliError(f"{description}: expected a file path, but this is a directory")
    if os.path.exists(path):
        if not os.access(path, os.W_OK):
            raise CliError(f"{description}: Permission denied")
        if not os.path.isfile(path) or path.startswith(_DESCRIPTOR_PATH_PREFIXES):
            return  # written directly, so no temporary file is created in its directory
    directory = os.path.dirname(os.path.realpath(path))
    if not os.path.isdir(directory):
        raise CliError(f"{description}: the parent directory does not exist")
    if not os.access(directory, os.W_OK | os.X_OK):
        raise CliError(f"{description}: Permission denied in the parent directory")
