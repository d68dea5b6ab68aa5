"""Users' labels, counts and errors, as text to look at."""


def visible(value: object) -> str:
    """Spell out control and other unprintable characters, so that none of them acts."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


def shortened(value: object, width: int) -> str:
    """Cut in the middle, because labels that share a start often differ at the end."""
    text = visible(value)
    if len(text) <= width:
        return text
    return f"{text[: width // 2]}…{text[-((width - 1) // 2) :]}"


def format_rows(rows: float) -> str:
    """Format a number of rows, which with weights need not be whole."""
    return f"{rows:,.0f}" if rows >= 100 else f"{rows:.3g}"


def format_share(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else "<1%"


def one_line(error: BaseException) -> str:
    """An error's message, without XGBoost's stack trace."""
    return " ".join(str(error).partition("Stack trace:")[0].split()) or type(error).__name__
