from pydantic import BaseModel, Field

from storagebench.harness.command import PRESET_OPTIONS, Answer, Command
from storagebench.settings import Settings
from storagebench.view import Curve, Note


class PriceSettings(Settings):
    bricks: int = Field(3, description="How many to buy.")
    cost: int = Field(2, description="Of one brick.")


class Price(BaseModel):
    total: int


def _price(question):
    settings = PriceSettings.parse(question.values)
    total = settings.bricks * settings.cost
    curve = Curve("Price", {"total": [(0, 0), (settings.bricks, total)]}, str, str)
    return Answer(Price(total=total), [Note(f"They cost <{total}>."), curve])


COMMANDS = (
    Command(
        ("toy", "price"),
        "Price the bricks.",
        PriceSettings,
        _price,
        options=(*PRESET_OPTIONS, "sweep", "output"),
        workload="toy",
        run_flags=("bricks",),
    ),
)
