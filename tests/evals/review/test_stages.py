from fractal_librarian.evals.review.scales import WORKING, ClaimStage, next_stages


def test_a_claim_climbs_one_stage_at_a_time_or_falls_to_nn():
    for here, above in zip((ClaimStage.MM, *WORKING), WORKING, strict=False):
        assert set(next_stages(here)) == {above, ClaimStage.NN}


def test_jammed_and_killed_are_reached_only_through_nn():
    assert {s for s in ClaimStage if ClaimStage.JJ in next_stages(s)} == {ClaimStage.NN}
    assert {s for s in ClaimStage if ClaimStage.KK in next_stages(s)} == {
        ClaimStage.NN,
        ClaimStage.JJ,
    }
    assert next_stages(ClaimStage.KK) == ()


def test_a_rejected_claim_rises_only_when_revised_and_no_higher_than_it_was():
    assert next_stages(ClaimStage.NN, ClaimStage.PP) == (ClaimStage.JJ, ClaimStage.KK)
    assert next_stages(ClaimStage.NN, ClaimStage.PP, revised=True) == (
        ClaimStage.OO,
        ClaimStage.PP,
        ClaimStage.JJ,
        ClaimStage.KK,
    )
    assert ClaimStage.SS not in next_stages(ClaimStage.NN, ClaimStage.SS, revised=True)
