"""The named data sets, with the URL, authors and licence of each."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from firstwords.core.locations import DataKind

HUB = "https://huggingface.co/datasets/"
_OWN_TERMS = "those of its makers; see the page"
_ORGANISERS = "The BabyLM organisers"


@dataclass(frozen=True, kw_only=True)
class DataSet:
    """A data set that users can ask for by name.

    Attributes:
        about: A one-line description.
        credit: The authors to cite.
        terms: The licence, or other terms of use.
        address: The URL of its archive, file or Hub repository; of the folder that has its `blobs`;
            or else of its web page.
        files: Glob patterns of the files to keep from an archive or a Hub repository.
        depth: How many parts of such a file's path are kept. With 1, only its name is.
        blobs: Files under `address`, each with its git object id, which is checked.
        revision: The commit of a Hub repository.
        checksums: The SHA-256 of files, by name.
        open: Whether it is downloaded on first use, after its terms are shown.
        kind: Whether it is a corpus or a test set.
        instructions: How to get a set that is gated.
    """

    about: str
    credit: str
    terms: str
    address: str
    files: tuple[str, ...] = ()
    depth: int = 1
    blobs: Mapping[str, str] = field(default_factory=dict)
    revision: str = ""
    checksums: Mapping[str, str] = field(default_factory=dict)
    open: bool = False
    kind: DataKind = "eval"
    instructions: str = ""

    @property
    def can_be_fetched(self) -> bool:
        return bool(self.files or self.blobs)


def _github(repository: str, commit: str) -> str:
    return f"https://github.com/{repository}/archive/{commit}.zip"


def _github_folder(repository: str, commit: str, folder: str) -> str:
    return f"https://raw.githubusercontent.com/{repository}/{commit}/{folder}/"


def _babylm_corpus(about: str, repository: str, revision: str, ending: str) -> DataSet:
    sources = ("bnc_spoken", "childes", "gutenberg", "open_subtitles", "simple_wiki", "switchboard")
    return DataSet(
        about=about,
        credit=f"{_ORGANISERS}, from the BNC, CHILDES, Project Gutenberg, OpenSubtitles, Simple "
        "English Wikipedia and Switchboard",
        terms="each source keeps its own, and some are not for commercial use; see the page",
        address=f"{HUB}BabyLM-community/{repository}",
        revision=revision,
        files=tuple(f"{source}.{ending}" for source in sources),
        open=True,
        kind="corpora",
    )


def _babylm_test(about: str, folder: str) -> DataSet:
    return DataSet(
        about=about,
        credit=f"{_ORGANISERS}, and the makers of each test",
        terms=_OWN_TERMS,
        address=f"{HUB}BabyLM-community/BabyLM-2026-Strict-Evals",
        revision="8d52da9424a9ff30b9e8266c4f751aba9c504233",
        files=(f"evaluation_data/{folder}/*",),
        open=True,
    )


def _babylm_2025_test(about: str, credit: str = _ORGANISERS) -> DataSet:
    return DataSet(about=about, credit=credit, terms=_OWN_TERMS, address="https://osf.io/ryjfm/")


def _global_piqa(part: str, revision: str) -> DataSet:
    return DataSet(
        about=f"Physical common sense: Global PIQA's {part} English items",
        credit="Chang, Arnett and the authors of Global PIQA (2025)",
        terms=_OWN_TERMS,
        address=f"{HUB}mrlbenchmarks/global-piqa-{part}",
        revision=revision,
        files=(f"data/{part}_eng_latn.tsv",),
        open=True,
    )


def _ewok(about: str, steps: str) -> DataSet:
    return DataSet(
        about=about,
        credit="Ivanova, Sathe, Lipkin and colleagues (2024)",
        terms="gated, so that it stays out of training text",
        address=f"{HUB}ewok-core/ewok-core-1.0",
        instructions=f"Accept its terms at {HUB}ewok-core/ewok-core-1.0, and run `hf auth login`. "
        "Then, in the folder strict of https://github.com/babylm-org/babylm-eval, run `python -m "
        f"scripts.download_evals` and {steps}",
    )


def _from_babyberta(about: str, credit: str, terms: str, blobs: Mapping[str, str]) -> DataSet:
    commit = "050688b914afd998d44e5101dbecf9e2d0ff7acc"
    address = _github_folder("phueb/BabyBERTa", commit, "data/corpora")
    return DataSet(
        about=about,
        credit=credit,
        terms=terms,
        address=address,
        blobs=blobs,
        open=True,
        kind="corpora",
    )


_WIKIPEDIA = "Wikipedia's authors; Huebner, Sulem, Fisher and Roth (2021)", "CC BY-SA"
_WIKIPEDIA_1 = {"wikipedia1.txt": "4c5a4f4d80d479d4e9d4a18a6307b9945dbbb925"}

DATA_SETS = {
    "babylm-2026-strict-small": _babylm_corpus(
        "BabyLM 2026's corpus of 10M words",
        "BabyLM-2026-Strict-Small",
        "c92ab16b4f08858304b0815706065b3354d8fc0a",
        "train.txt",
    ),
    "babylm-2026-strict": _babylm_corpus(
        "BabyLM 2026's corpus of 100M words",
        "BabyLM-2026-Strict",
        "9e57baaaa91ac3c638746be14d1d5fa6c789f4cf",
        "train.txt",
    ),
    "babylm-2026-dev": _babylm_corpus(
        "BabyLM's development text", "BabyLM-dev", "169f42e32d0aaf65ec6b91d55bafad27a3afc729", "dev"
    ),
    "ao-childes": _from_babyberta(
        "Child-directed speech in order of age: BabyBERTa's corpus",
        "CHILDES (MacWhinney, 2000) and its contributors; Huebner and Willits (2021)",
        "TalkBank's rules, CC BY-NC-SA: not for commercial use",
        {"aochildes.txt": "eb6a44d3bfebc2ed662eae2949bfdbbaa75e17b2"},
    ),
    "wikipedia-1": _from_babyberta(
        "BabyBERTa's first sample of Wikipedia", *_WIKIPEDIA, _WIKIPEDIA_1
    ),
    "wikipedia-1-2-3": _from_babyberta(
        "All three of BabyBERTa's samples of Wikipedia",
        *_WIKIPEDIA,
        {
            **_WIKIPEDIA_1,
            "wikipedia2.txt": "de39de0c7c4a39a6c3079ea4e3e6a4aba5d92222",
            "wikipedia3.txt": "8980f4fdedeaee817081606ad972a5080b27a728",
        },
    ),
    "blimp": DataSet(
        about="English minimal pairs, 67 paradigms",
        credit="Warstadt, Parrish, Liu, Mohananey, Peng, Wang and Bowman (2020)",
        terms="CC BY 4.0",
        address=_github("alexwarstadt/blimp", "3e56b06fcabca9b30822fc66435fca6b1aa40bb1"),
        files=("data/*.jsonl",),
        open=True,
    ),
    "zorro": DataSet(
        about="Minimal pairs in a child-directed vocabulary, 23 paradigms",
        credit="Huebner, Sulem, Fisher and Roth (2021)",
        terms="MIT",
        address=_github("phueb/Zorro", "687ba433e91a3815e8204a8fc0cf0577303b1660"),
        files=("sentences/babyberta/*.txt",),
        open=True,
    ),
    "zhoblimp": DataSet(
        about="Chinese minimal pairs",
        credit="Liu, Shen, Zhu, Xu, Qian, Song, Zhang, Tang, Zhang, Yang, Wang and Hu",
        terms="none stated",
        address="https://github.com/sjtu-compling/ZhoBLiMP/raw/e8402762a563/data/ZhoBLiMP.tar.gz",
        files=("*.jsonl",),
    ),
    "syntaxgym": DataSet(
        about="SyntaxGym's 34 suites of regions and predictions",
        credit="Hu, Gauthier, Qian, Wilcox and Levy (2020)",
        terms="MIT",
        address=_github(
            "cpllab/syntactic-generalization", "43f1f86b746254406dafc89bd17b9d4976607ef6"
        ),
        files=("test_suites/json/*.json",),
        depth=2,
        open=True,
    ),
    "reading": DataSet(
        about="Eye tracking and self-paced reading of 205 sentences",
        credit="de Varda, Marelli and Amenta (2023); Frank, Fernandez Monsalve, Thompson and "
        "Vigliocco (2013); Frank, Otten, Galli and Vigliocco (2015)",
        terms="none stated; cite all three papers",
        address=_github("Andrea-de-Varda/prediction-resource", "7162734da00a"),
        files=("all_measures.csv",),
        checksums={
            "all_measures.csv": "db3ccd106220e1e3d7d64871b5f7c05a9d159ef4cb639f985b792d559686f7f6"
        },
    ),
    "naturalstories": DataSet(
        about="Self-paced reading of ten stories",
        credit="Futrell, Gibson, Tily, Blank, Vishnevetsky, Piantadosi and Fedorenko (2021)",
        terms="CC BY-NC-SA 4.0: not for commercial use",
        address="https://github.com/languageMIT/naturalstories/raw/4700daad696e/"
        "naturalstories_RTS/processed_wordinfo.tsv",
        files=("processed_wordinfo.tsv",),
        checksums={
            "processed_wordinfo.tsv": (
                "047d2a0b84eff99d90535d1517f7fa7d466b81fbd60e990f2f08caac04d8aa56"
            )
        },
    ),
    "cdi": DataSet(
        about="The ages at which children say 680 words",
        credit="Wordbank (Frank, Braginsky, Yurovsky and Marchman); Chang and Bergen (2022)",
        terms="none stated",
        address=_github("tylerachang/word-acquisition-language-models", "1182df1d388b"),
        files=("child_american_english_proportions.csv",),
        checksums={
            "child_american_english_proportions.csv": (
                "4d87e0d1921efb789a1cbc08adc28b7b5266c16c75c117a0ce1cc18d4d1017c9"
            )
        },
    ),
    "blimp_filtered": _babylm_test("BabyLM's selection from BLiMP", "full_eval/blimp_filtered"),
    "supplement_filtered": _babylm_test("The BLiMP Supplement", "full_eval/supplement_filtered"),
    "glue_filtered": _babylm_test("BabyLM's selection from (Super)GLUE", "full_eval/glue_filtered"),
    "comps": _babylm_test("Properties of concepts", "full_eval/comps"),
    "entity_tracking": _babylm_test(
        "The contents of boxes, after moves", "full_eval/entity_tracking"
    ),
    "babylm_reading": _babylm_test("BabyLM's table of `reading`", "full_eval/reading"),
    "aoa": _babylm_test("BabyLM's norms and contexts for age of acquisition", "full_eval/aoa"),
    **{
        name: _babylm_test("A sample of the test, for milestones", f"fast_eval/{name}")
        for name in ("blimp_fast", "supplement_fast", "entity_tracking_fast")
    },
    "global_piqa_parallel": _global_piqa("parallel", "b0b18516a8bc2cb1106bce3dd4db32848ca715ea"),
    "global_piqa_nonparallel": _global_piqa(
        "nonparallel", "6777742fa3634c0583cda3b7f8a482ea7b1b0937"
    ),
    "ewok_filtered": _ewok(
        "World knowledge, in BabyLM's selection",
        "`python -m evaluation_pipeline.ewok.dl_and_filter`, which writes it to "
        "evaluation_data/full_eval/ewok_filtered",
    ),
    "ewok_fast": _ewok(
        "A sample of the test, for milestones",
        "unzip evaluation_data/fast_eval/ewok_fast.zip, with the password in that folder's README",
    ),
    "msgs": DataSet(
        about="Whether fine-tuning follows linguistic or surface features",
        credit="Warstadt, Zhang, Li, Liu and Bowman (2020)",
        terms="CC BY 4.0",
        address=_github_folder("nyu-mll/msgs", "4b26dd915297fa2742de0f9a5493be861f2e54b2", "data"),
        blobs={"msgs.zip": "cc90049c26db34ba3efce67f4b52df54f2325d35"},
        files=("*/train.jsonl", "*/test.jsonl"),
        depth=2,
        open=True,
    ),
    "qamr": DataSet(
        about="Questions on the meaning of sentences",
        credit="Michael, Stanovsky, He, Dagan and Zettlemoyer (2018)",
        terms="MIT; the sentences are CC BY-SA and CC BY",
        address=_github_folder("uwnlp/qamr", "956b0eb2d5857f4aafa1af257ba06fa6cb683b99", "data"),
        blobs={
            "filtered/train.tsv": "ab105cb6d0b5c9a6279146bbb5f47cf19e00dcab",
            "filtered/dev.tsv": "e5f6e45652ce1a1824ac2f6279c13f935529636a",
            "filtered/test.tsv": "95dc5b19410f7d847d25a3bdfdfb7ee22e6dd5ac",
            "wiki-sentences.tsv": "9f05854687a250a6b6b0ea1027285590e926753a",
        },
        open=True,
    ),
    "qasrl_bank": DataSet(
        about="Questions on the arguments of verbs",
        credit="FitzGerald, Michael, He and Zettlemoyer (2018)",
        terms="MIT; the texts keep their own terms",
        address=_github_folder(
            "julianmichael/qasrl.org", "ae6872a2c9b772ebbdc7d93be0b0bf321361d00d", "data/qasrl-v2_1"
        ),
        blobs={
            "orig/train.jsonl.gz": "764abec22af046b6c11d9ab09a80ed096ee6bea2",
            "orig/dev.jsonl.gz": "1e98408410acec9f2d6f82ebd078ac020f1b8306",
            "orig/test.jsonl.gz": "ee490139146d9d3eca1dd259bb2c703dd1d0f575",
        },
        open=True,
    ),
    "qasrl_2015": DataSet(
        about="The first QA-SRL corpus",
        credit="He, Lewis and Zettlemoyer (2015)",
        terms="none stated",
        address="https://dada.cs.washington.edu/qasrl/",
    ),
    "propbank_ewt": DataSet(
        about="Semantic roles on web text. Its skeletons need the words of ud_english_ewt",
        credit="The PropBank project: Palmer, O'Gorman, Bonial, Pradhan and colleagues",
        terms="CC BY-SA 4.0",
        address="https://github.com/propbank/propbank-release",
    ),
    "ud_english_ewt": DataSet(
        about="A treebank of English web text",
        credit="Silveira, Dozat, Manning, Schuster, de Marneffe, Schneider and colleagues",
        terms="CC BY-SA 4.0",
        address=_github("UniversalDependencies/UD_English-EWT", "15d613d8447b"),
        files=("en_ewt-ud-*.conllu",),
    ),
    "wug_adj_nominalization": _babylm_2025_test(
        "-ity or -ness on invented words",
        "Hofmann, Weissweiler, Mortensen, Schütze and Pierrehumbert; the BabyLM organisers",
    ),
    "wug_past_tense": _babylm_2025_test("Past tenses of invented verbs"),
}
