"""Working an AppTest by the labels that a user sees."""

import pyarrow as pa


def run(app, **state):
    """AppTest forgets which tab is open, so `state` can say so again."""
    for key, value in state.items():
        app.session_state[key] = value
    assert not app.run().exception
    return app


def click(app, label, **state):
    next(button for button in app.button if button.label == label).click()
    return run(app, **state)


def widget(app, label):
    """The first one whose label begins so."""
    kinds = "selectbox multiselect number_input text_input text_area checkbox toggle button_group"
    widgets = (own for kind in kinds.split() for own in app.main.get(kind))
    return next(own for own in widgets if own.label.startswith(label))


def fill(app, label, value):
    """Set a widget, and leave the page as it is."""
    widget(app, label).set_value(value)
    return app


def choose(app, **choices):
    for label, value in choices.items():
        run(fill(app, label, value))
    return app


def words(app):
    """The page's text as a browser shows it."""
    main = app.main
    shown = [*main.markdown, *main.caption, *main.success, *main.info, *main.warning, *main.error]
    return "\n".join(text.value for text in shown).replace("\\", "").replace("\u2060", "")


def grid(app, number=0):
    """A table's cells as the browser shows them, where its values only set their order."""
    styler = app.dataframe[number].proto.arrow_data.styler
    return pa.ipc.open_stream(styler.display_values).read_pandas()
