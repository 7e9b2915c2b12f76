from pydantic import BaseModel

from storagebench.engine.base import Op
from storagebench.harness.base import Summary, Workload
from storagebench.harness.plan import PhasePlan, Plan
from storagebench.storage.backends import plan_io
from storagebench.storage.location import Location
from storagebench.view import LivePanes, LiveRow, Metric, Table
from tests.toy.spec import BRICK_BYTES


class ToyDetails(BaseModel):
    laid: int


class Toy(Workload):
    details_type = ToyDetails
    write_phases = ("laying",)

    def plan(self, spec, environment):
        location = Location.parse(spec.yard)
        return Plan(
            spec=spec,
            title=f"{spec.bricks} bricks",
            summary=("Write each brick once.",),
            ranks=1,
            locations=(location,),
            io=plan_io(spec, location, BRICK_BYTES),
            phases=(PhasePlan(name="laying", planned_bytes=spec.bricks * BRICK_BYTES),),
            key_pattern=r"\d+",
        )

    def run(self, plan, context):
        with context.step("laying"):
            context.run_all(
                Op("write", context.data_prefix + n, BRICK_BYTES, context.payload.content(0, n))
                for n in map(str, range(plan.spec.bricks))
            )

    def summarize(self, spec, result, measured):
        return Summary({"laid": measured.timed["storage.write.ops"]})

    def metrics(self, result, details):
        yield Metric("bricks_laid", "bricks laid", "count", headline=True), details.laid

    def report(self, result, details):
        yield Table(("Wall", "Bricks"), [("[north]", str(details.laid))])

    def live(self, result, details):
        return LivePanes(
            "Walls", side_title="Mason", side_rows=[LiveRow("Laid", str(details.laid))]
        )


WORKLOAD = Toy()
