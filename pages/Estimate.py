"""Ask a question, see an answer at once, and watch its interval tighten."""

from aliquot.ui import estimating, frame, widgets

with frame.table_page("Estimate", "Estimates from") as table:
    question = estimating.ask(table)
    estimating.answer(question)
    widgets.reproduce(f"{table.python}\n{question.python}", question.command)
