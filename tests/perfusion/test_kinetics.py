import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad
from scipy.optimize import least_squares

from bids_app.perfusion.constants import choose_constants
from bids_app.perfusion.kinetics import KineticModel, difference_signal, fit_flow_and_transit, single_delay_flow
from bids_app.perfusion.maps import quantify
from tests.perfusion.phantom import describe

DELAYS = np.array([0.25, 0.5, 1.0, 1.5, 2.0, 2.5])


def test_pcasl_is_the_consensus_equation():
    expected = 6000 * 0.9 * 0.008 * np.exp(2.0 / 1.65) / (2 * 0.85 * 1.65 * (1 - np.exp(-1.8 / 1.65)))
    assert single_delay_flow(0.008, 2.0, 1.8, KineticModel()) == pytest.approx(expected)


def test_pasl_is_the_consensus_equation():
    expected = 6000 * 0.9 * 0.004 * np.exp(1.8 / 1.65) / (2 * 0.98 * 0.8)
    assert single_delay_flow(0.004, 1.8, 0.8, KineticModel(True, 0.98)) == pytest.approx(expected)


@given(att=st.floats(0.1, 3), delay=st.floats(0, 3), bolus=st.floats(0.5, 3), pulsed=st.booleans())
def test_signal_is_the_integral_of_the_label_that_has_arrived(att, delay, bolus, pulsed):
    now = delay if pulsed else delay + bolus
    left = quad(lambda t: np.exp(-(now if pulsed else att + now - t) / 1.65), att, np.clip(now, att, att + bolus))[0]
    signal = difference_signal(50, att, delay, bolus, KineticModel(pulsed))
    assert signal == pytest.approx(2 * 0.85 * 50 / 6000 / 0.9 * left, abs=1e-12)


@given(cbf=st.floats(5, 150), att=st.floats(0.3, 2.0), pulsed=st.booleans())
def test_fit_recovers_flow_and_transit_time(cbf, att, pulsed):
    model, delays, boluses = KineticModel(pulsed), np.arange(0.3, 3.1, 0.3), np.full(10, 0.8 if pulsed else 1.8)
    signal = difference_signal(cbf, att, delays, boluses, model)
    flow, transit = fit_flow_and_transit(signal[None], delays, boluses, np.ones(10), model)
    assert flow[0] == pytest.approx(cbf, rel=0.01)
    assert transit[0] == pytest.approx(att, abs=0.011)


def test_weighted_fit_of_means_equals_scipy_on_every_repeat():
    model, boluses, repeats = KineticModel(), np.full(6, 1.4), np.array([1, 1, 2, 3, 8, 8])
    each = np.repeat(DELAYS, repeats)
    samples = difference_signal(50, 1.2, each, 1.4, model) + np.random.default_rng(1).normal(0, 5e-4, len(each))
    means = np.array([samples[each == delay].mean() for delay in DELAYS])
    expected = least_squares(lambda p: 1e3 * (difference_signal(*p, each, 1.4, model) - samples), (50, 1.2)).x
    flow, transit = fit_flow_and_transit(means[None], DELAYS, boluses, repeats, model)
    assert flow[0] == pytest.approx(expected[0], rel=0.003)
    assert transit[0] == pytest.approx(expected[1], abs=0.01)


def test_a_wild_fit_is_bounded_and_counted():
    acquisition = describe(["deltam"] * 6, PostLabelingDelay=DELAYS.tolist())
    means = np.tile(difference_signal(50, 1.0, DELAYS, 1.8, KineticModel()), (4, 4, 4, 1))
    means[0, 0, 0] *= 1e11
    flow = quantify(means, np.ones(6), acquisition, KineticModel(), np.ones((4, 4, 4), bool))
    assert flow.bounded == 1
    assert flow.uncalibrated.max() == pytest.approx(500, rel=1e-3)
    assert np.isnan(flow.transit[0, 0, 0])


@pytest.mark.parametrize(
    ("fields", "efficiency", "blood_t1"),
    [
        ({}, 0.85, 1.65),
        ({"MagneticFieldStrength": 2.89362}, 0.85, 1.65),
        ({"MagneticFieldStrength": 1.494, "ArterialSpinLabelingType": "CASL"}, 0.68, 1.35),
        ({"MagneticFieldStrength": 7, "ArterialSpinLabelingType": "PASL", "BolusCutOffDelayTime": 0.7}, 0.98, 2.1),
        ({"MagneticFieldStrength": 5}, 0.85, 1.316 + 0.55),
        ({"BackgroundSuppression": True}, 0.85 * 0.95, 1.65),
        ({"BackgroundSuppression": True, "BackgroundSuppressionNumberPulses": 4}, 0.85 * 0.95**4, 1.65),
        ({"BackgroundSuppression": True, "BackgroundSuppressionPulseTime": [2, 3]}, 0.85 * 0.95**2, 1.65),
        ({"BackgroundSuppression": True, "LabelingEfficiency": 0.72}, 0.72, 1.65),
    ],
)
def test_constants_follow_the_acquisition(fields, efficiency, blood_t1):
    constants = choose_constants(describe(**fields))
    assert (constants.model.efficiency, constants.model.blood_t1) == pytest.approx((efficiency, blood_t1))
    assert constants.record["LabelingEfficiency"].source == ("sidecar" if "LabelingEfficiency" in fields else "default")
