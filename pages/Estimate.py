"""Ask a question, see an answer at once, and watch its interval tighten."""

from aliquot.ui import estimating, frame, questions, widgets

with frame.table_page("Estimate") as table:
    question = questions.ask(table)
    estimating.answer(question)
    widgets.reproduce(question.python, question.command)
