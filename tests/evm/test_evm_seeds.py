"""A few seeds of the misbehaving node. `follow_seeds.py` runs any number."""

import pytest
from follow_seeds import Scenario, outcome_of, run

from support.misbehaving_node import Habits
from support.mock_chain import Emitted, MockChain, address, seen
from support.mock_node import MockNode, collect, warnings_in


@pytest.mark.parametrize("seed", range(6))
async def test_a_run_is_exact_or_says_why_not(seed):
    outcome, text = await outcome_of(seed)
    assert outcome != "WRONG IN SILENCE", text


@pytest.mark.parametrize("seed", range(100, 104))
async def test_an_honest_node_with_reorgs_draws_no_warning(caplog, seed):
    outcome, text = await outcome_of(seed, Habits())
    assert (outcome, warnings_in(caplog)) == ("exact", []), text


async def test_the_judge_notices_a_loss_that_no_client_could():
    scenario = Scenario(0)
    for change in scenario.changes:
        change()
    async with MockNode(scenario.chain) as node:
        honest = node.eth_getLogs
        node.eth_getLogs = lambda *params: [log for log in honest(*params) if log["logIndex"] != "0x1"]
        assert (await run(scenario, node, None))[0] == "WRONG IN SILENCE"


@pytest.mark.parametrize(("every", "calls_max"), [(1, 150), (10, 230), (2000, 640)])
async def test_an_honest_node_draws_few_requests(every, calls_max):
    """Headers and logs of the last 64 blocks, and three headers for each range, would be 165 calls."""
    chain = MockChain().mine(*([Emitted(address(1), (), n)] * (n % every == 0) for n in range(1, 5001)))
    async with MockNode(chain) as node:
        assert seen(await collect(node, address=address(1), concurrency=1)) == chain.expected()
    assert len(node.requests) <= 60
    assert len(node.calls) <= calls_max
