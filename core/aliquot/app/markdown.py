"""Most of Streamlit's labels render Markdown, so users' text passes through `escape`."""

import re

WORD_JOINER = "\u2060"


def escape(text: object) -> str:
    """Text that Markdown shows as it is."""
    # Links, emoji codes and arrows are found after escapes are undone, so they are broken up.
    # An s3:// URL is never made a link, and stays whole so that it can be copied.
    marks = r"(?i)(:(?=\S)(?!(?<=s3:)//)|@|www|[-<>~](?=[-=>]))"
    broken = re.sub(marks, rf"\1{WORD_JOINER}", str(text))
    # A second space may be all that tells two values apart, and a browser would drop it.
    line = re.sub(r"[^\S ]+", " ", broken).strip().replace("  ", " \N{NO-BREAK SPACE}")
    return re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", line)
