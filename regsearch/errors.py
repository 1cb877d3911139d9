"""The errors that users see as a message, with no traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A study file, a table or an argument is wrong. The command line exits with 2."""


class StudyError(RuntimeError):
    """The study could not go on. The command line exits with 1."""


class UnlikeTrainingWarning(UserWarning):
    """Rows to predict have cells unlike those that the model was trained on."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the study, with all finished work kept."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number


def did_you_mean(word: object, choices: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the likely spelling; or nothing."""
    spellings = {choice.lower(): choice for choice in choices}
    close = get_close_matches(str(word).lower(), spellings, n=1)
    return f" Did you mean {spellings[close[0]]!r}?" if close else ""
