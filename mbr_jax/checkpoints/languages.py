"""Language codes: what a user types, what a model calls the same language, and the two-letter code of both."""

import re
from collections.abc import Collection

from mbr_jax.errors import MbrError
from mbr_jax.options import split_langs

# ISO 639-3 to ISO 639-1.
_STANDARD = """
    aar:aa abk:ab afr:af aka:ak amh:am ara:ar arg:an asm:as ava:av ave:ae aym:ay aze:az bak:ba bam:bm bel:be ben:bn
    bis:bi bod:bo bos:bs bre:br bul:bg cat:ca ces:cs cha:ch che:ce chu:cu chv:cv cor:kw cos:co cre:cr cym:cy dan:da
    deu:de div:dv dzo:dz ell:el eng:en epo:eo est:et eus:eu ewe:ee fao:fo fas:fa fij:fj fin:fi fra:fr fry:fy ful:ff
    gla:gd gle:ga glg:gl glv:gv grn:gn guj:gu hat:ht hau:ha hbs:sh heb:he her:hz hin:hi hmo:ho hrv:hr hun:hu hye:hy
    ibo:ig ido:io iii:ii iku:iu ile:ie ina:ia ind:id ipk:ik isl:is ita:it jav:jv jpn:ja kal:kl kan:kn kas:ks kat:ka
    kau:kr kaz:kk khm:km kik:ki kin:rw kir:ky kom:kv kon:kg kor:ko kua:kj kur:ku lao:lo lat:la lav:lv lim:li lin:ln
    lit:lt ltz:lb lub:lu lug:lg mah:mh mal:ml mar:mr mkd:mk mlg:mg mlt:mt mon:mn mri:mi msa:ms mya:my nau:na nav:nv
    nbl:nr nde:nd ndo:ng nep:ne nld:nl nno:nn nob:nb nor:no nya:ny oci:oc oji:oj ori:or orm:om oss:os pan:pa pli:pi
    pol:pl por:pt pus:ps que:qu roh:rm ron:ro run:rn rus:ru sag:sg san:sa sin:si slk:sk slv:sl sme:se smo:sm sna:sn
    snd:sd som:so sot:st spa:es sqi:sq srd:sc srp:sr ssw:ss sun:su swa:sw swe:sv tah:ty tam:ta tat:tt tel:te tgk:tg
    tgl:tl tha:th tir:ti ton:to tsn:tn tso:ts tuk:tk tur:tr twi:tw uig:ug ukr:uk urd:ur uzb:uz ven:ve vie:vi vol:vo
    wln:wa wol:wo xho:xh yid:yi yor:yo zha:za zho:zh zul:zu
"""
# Varieties that models name where people name the whole language, such as Standard Arabic and Mandarin.
_VARIETIES = """
    als:sq arb:ar ayr:ay azj:az cmn:zh ekk:et fuv:ff gaz:om jap:ja khk:mn kmr:ku knc:kr lvs:lv npi:ne ory:or pbt:ps
    pes:fa plt:mg quy:qu swh:sw uzn:uz ydd:yi zsm:ms
"""
TWO_LETTERS = dict(entry.split(":") for entry in (_STANDARD + _VARIETIES).split())


def short_code(code: str) -> str:
    """`de` for `deu_Latn`, `de_DE` and `deu`. A language without a two-letter code keeps its own."""
    language = _parts(code)[0]
    return TWO_LETTERS.get(language, language)


def target_language(langs: str | None) -> str:
    """The short code of a pair's target, or nothing."""
    return "" if langs is None else short_code(split_langs(langs)[1])


def find_code(asked: str, known: Collection[str], role: str) -> str:
    """The one of `known` that is spelled as `asked`, or else the only one for that language and script."""

    def spelled(code: str) -> list[str]:
        return [short_code(code), *_parts(code)[1:]]

    related = [code for code in known if short_code(code) == short_code(asked)]
    exact = [code for code in related if _parts(code) in (_parts(asked), spelled(asked))]
    found = exact or [code for code in related if spelled(code)[1 : len(_parts(asked))] == _parts(asked)[1:]]
    # Some Marian models have both pt_BR and pt_br.
    if len({code.lower() for code in found}) == 1:
        return min(found)
    if found:
        raise MbrError(f"the {role} language {asked} is ambiguous; choose from {listed(found)}.")
    raise MbrError(f"it has no {role} language {asked}; choose from {listed(related or known)}.")


def codes_among(vocabulary: dict[str, int], pattern: str) -> dict[str, int]:
    """The id of each language's token. The first group of `pattern` is the code."""
    matches = filter(None, map(re.compile(pattern).fullmatch, vocabulary))
    return {match[1]: vocabulary[match[0]] for match in matches}


def listed(codes: Collection[str]) -> str:
    return ", ".join(sorted(code.replace("-", "_") for code in codes))


def _parts(code: str) -> list[str]:
    """In `--langs` a hyphen divides the pair, so an underscore stands for one within a code."""
    return re.split("[_-]", code.lower())
