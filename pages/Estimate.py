"""Ask a question, see an answer at once, and watch its interval tighten."""

from aliquot.app import estimate, page, question

with page.table_page("Estimate", scoped=True) as table:
    estimate.answer(question.ask(table))
