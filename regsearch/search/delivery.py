"""The last check of a study: its winner, loaded as users will load it, scores what was reported."""

from regsearch.search.crew import Crew, Question
from regsearch.search.shelf import Trained
from regsearch.training.messages import Rescore, Scored


def check_delivery(crew: Crew, winner: Trained) -> list[str]:
    """Raises `InputError` if it doesn't. Returns notes on what couldn't be checked."""
    question = Question(
        "scoring the saved model again",
        lambda: Rescore(tuple(winner.checkpoints()), winner.candidate.metrics, winner.predictions),
    )
    crew.work([question])
    assert isinstance(question.answer, Scored)
    return list(question.answer.notes)
