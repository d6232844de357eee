"""The paragraph of the methods text on the norms."""

from collections.abc import Iterator, Mapping

from bids_app.cohort.section.methods import tool_of
from bids_app.figures.words import listed
from bids_app.norms.design import AGE, LOG_HEAD_SIZE
from bids_app.norms.model import Family
from bids_app.norms.scored import SourceNorms

TERMS = {LOG_HEAD_SIZE: "the logarithm of intracranial volume", "field_strength": "field strength"}


def norm_methods(sources: Mapping[str, SourceNorms], from_reference: bool, adapted: bool) -> str:
    fitted = {source: norms for source, norms in sources.items() if norms.model.families}
    if not fitted:
        return ""
    sentences = [one for source, norms in fitted.items() for one in _norms(source, norms, from_reference)]
    built_in = all(norms.model.built_in for norms in fitted.values())
    own = "" if from_reference or built_in else ", each control's from a fit without that person"
    sentences += ["Site offsets were fitted to this cohort's controls."] * (adapted and not built_in)
    sentences += [f"Z-scores and centiles came from prediction intervals{own}."]
    if any(norms.detection for norms in fitted.values()):
        sentences += ["Each measure's z-score was also assessed by its AUC, with a 95% interval (Newcombe, 2006)."]
    return " ".join(sentences)


def _norms(source: str, norms: SourceNorms, from_reference: bool) -> Iterator[str]:
    """Describe the models as they were fitted: that of the volumes, and that of flow if there is one."""
    families = norms.model.families
    if norms.model.built_in:
        yield (
            f"The main volumes were compared with morphoflow's built-in norms, which were fitted to "
            f"{families[0].controls} healthy adults of the IXI dataset, allowing for age, sex and intracranial "
            "volume. Their shape with age was guided by Potvin et al., 2021."
        )
        yield (
            "Prediction intervals included the variance between scanners."
            if norms.model.knows_no_scanner
            else "Site offsets were fitted to local controls."
        )
        return
    main = max(families, key=lambda family: (family.scope.per_head_size, family.controls))
    origin = "of a reference cohort" if from_reference else "of this cohort"
    yield (
        f"Measures from {tool_of(norms.cohort, source)} were compared with {main.controls} controls {origin}, "
        "following Schmitter et al., 2015."
    )
    what = "Each volume, as a share of the intracranial volume," if main.scope.per_head_size else "Each measure"
    yield f"{what} was {_form(main)}."
    if (flows := [family for family in families if family.scope.protocol]) and not main.scope.protocol:
        flow = max(flows, key=lambda family: family.controls)
        yield f"Blood flow, within each protocol ({flow.controls} controls in the commonest), was {_form(flow)}."


def _form(family: Family) -> str:
    design, powers = family.design, set(family.shape.power.tolist())
    scale = "" if powers == {1} else "log-transformed and " if powers == {0} else "Box-Cox transformed and "
    terms = [_term(name, family) for name in design.terms] + ["site (as a random effect)"] * (len(family.sites) > 1)
    spread = listed(TERMS.get(name, name) for name in design.spread_terms)
    variance = f"a variance that depended on {spread}" if spread else "constant variance"
    return f"{scale}regressed on {listed(terms) or 'a constant'}, with {variance}"


def _term(name: str, family: Family) -> str:
    knots = family.design.numeric[name].knots if name in family.design.numeric else ()
    form = f" (a natural cubic spline with {len(knots)} knots)" if knots else " (linearly)" * (name == AGE)
    return TERMS.get(name, name) + form
