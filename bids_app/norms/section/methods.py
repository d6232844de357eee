"""The paragraph of the methods text on the norms."""

from collections.abc import Iterator, Mapping

from bids_app.figures.words import SOURCES, listed
from bids_app.norms.fit import ModelForm
from bids_app.norms.model import Norms


def norm_methods(models: Mapping[str, Norms], from_reference: bool, adapted: bool) -> str:
    return " ".join(
        sentence for source, norms in models.items() for sentence in _norms(source, norms, from_reference, adapted)
    )


def _norms(source: str, norms: Norms, from_reference: bool, adapted: bool) -> Iterator[str]:
    if not norms.families:
        return
    if norms.built_in:
        yield (
            f"The main volumes were compared with morphoflow's built-in norms, which were fitted to "
            f"{norms.families[0].controls} healthy adults of the IXI dataset, allowing for age, sex and intracranial "
            "volume. Their shape with age was guided by Potvin et al., 2021."
        )
        yield (
            "Prediction intervals included the variance between scanners."
            if norms.knows_no_scanner
            else "Site offsets were fitted to local controls."
        )
        return
    family = max(norms.families, key=lambda family: (family.scope.per_head_size, family.controls))
    form, design = ModelForm.of(norms.model, family.controls), family.design
    scale = "after a fitted power transform" if form.flexible else "" if form.power else "on a logarithmic scale"
    terms = [name.replace("_", " ") for name in design.terms] + ["site"] * (len(family.sites) > 1)
    origin = "of a reference cohort" if from_reference else "of this cohort"
    yield (
        f"Measures from {SOURCES[source]}{' (Fischl, 2012)' * (source == 'freesurfer')} were compared with "
        f"{family.controls} controls {origin}, following Schmitter et al., 2015."
    )
    if family.scope.per_head_size:
        yield "Volumes were taken as shares of the intracranial volume."
    yield f"Each measure was regressed {scale} on {listed(terms) or 'a constant'}.".replace("  ", " ")
    if form.flexible:
        yield "Age could enter as a spline, and the spread could vary."
    if adapted:
        yield "Site offsets were fitted to this cohort's controls."
    own = "" if from_reference else ", each control's from a fit without that person"
    yield f"Z-scores and centiles came from prediction intervals{own}."
