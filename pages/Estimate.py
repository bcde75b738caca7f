"""Ask a question, see an answer at once, and watch its interval tighten."""

from aliquot.app import estimate, page, widgets

with page.table_page("Estimate") as table:
    question = estimate.ask(table)
    estimate.answer(question)
    widgets.reproduce(question.python, question.command)
