from pathlib import Path
from tempfile import TemporaryDirectory

from paperclaims.fixtures.testbeds.vigor import draw_scene
from paperclaims.impl.security import content_masking as ucm
from paperclaims.impl.security.attn_disrupt import Attack, disrupt
from paperclaims.impl.security.secureclaw import Deployment, Tool
from paperclaims.impl.security.secureclaw.executor import Executor

from .common import texts, timed, vision_model


@timed("disrupt", 1, "step")
def attn_disrupt(n):
    vlm, image = vision_model(), draw_scene(0).open()
    return lambda: disrupt(vlm, image, Attack(steps=n))


@timed("mask", 8000, "reviews on a page")
def content_masking(n):
    review = '<li><a href="/more">More</a><p class="review-text">{}</p></li>'
    html = f"<ul>{''.join(map(review.format, texts(100))) * (n // 100)}</ul>"
    return lambda: ucm.mask(html, {".review-text": "review"})


@timed("Executor.read, preview, commit", 200, "contacts in a session")
def secureclaw(n):
    """Without the gateway, whose executor runs in a process that this one's clock would miss."""
    tools = {
        "contact": Tool(
            lambda i: {"email": f"{i}@office.example", "door_code": f"D-{i:06}"}, effect=False
        ),
        "send": Tool(lambda to, text: "sent"),
    }
    state = TemporaryDirectory()
    executor = Executor(Deployment(tools, protected={"door_code": "SECRET"}), Path(state.name))
    session = executor.open("Send everyone a greeting", "agent"), "agent"

    def call():
        with state:
            for i in range(n):
                to = executor.read(*session, "contact", {"i": i})["summary"]["email"]
                send = {"tool": "send", "arguments": {"to": to, "text": "Hello"}}
                executor.commit(*session, send | executor.preview(*session, **send))

    return call
