from fractal_librarian.evals.review.scales import WORKING, Stage, moves


def test_a_claim_climbs_one_stage_at_a_time_or_falls_to_nn():
    for here, above in zip((Stage.MM, *WORKING), WORKING, strict=False):
        assert set(moves(here)) == {above, Stage.NN}


def test_jammed_and_killed_are_reached_only_through_nn():
    assert {s for s in Stage if Stage.JJ in moves(s)} == {Stage.NN}
    assert {s for s in Stage if Stage.KK in moves(s)} == {Stage.NN, Stage.JJ}
    assert moves(Stage.KK) == ()


def test_a_rejected_claim_rises_only_when_revised_and_no_higher_than_it_was():
    assert moves(Stage.NN, Stage.PP) == (Stage.JJ, Stage.KK)
    assert moves(Stage.NN, Stage.PP, revised=True) == (Stage.OO, Stage.PP, Stage.JJ, Stage.KK)
    assert Stage.SS not in moves(Stage.NN, Stage.SS, revised=True)
