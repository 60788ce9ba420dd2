// The form that describes a talk, both for a new room and for the next talk in one.
import { byId, element, languageName, option } from "./dom.js";

const COMMON = "ar cs da de el en es fi fr he hi hu id it ja ko nl no pl pt ro ru sv th tr uk vi zh".split(" ");
const named = (code) => option(code, languageName(code, "en"));

// `usual` has the source and the targets to start from.
export function fillTalkForm(offer, usual) {
  const served = new Set(
    [usual.source_lang, offer.source_lang, ...offer.pairs.map(([source]) => source)].filter(Boolean),
  );
  const others = element("optgroup", { label: "Others" });
  others.append(
    ...COMMON.filter((code) => !served.has(code))
      .map(named)
      .sort((a, b) => a.text.localeCompare(b.text)),
  );
  const detected = offer.takes_audio ? [option("auto", "Detect from the speech")] : [];
  byId("talk-source").replaceChildren(...[...served].map(named), ...detected, others);
  byId("talk-source").value = usual.source_lang ?? "auto";
  byId("talk-source").onchange = () => fillTargets(offer, usual);
  for (const id of ["talk-title", "more"]) byId(id).value = "";
  byId("talk-problem").textContent = "";
  fillTargets(offer, usual);
}

function fillTargets(offer, usual) {
  const source = byId("talk-source").value;
  const served = offer.pairs.filter((pair) => source === "auto" || pair[0] === source).map((pair) => pair[1]);
  const isUsual = source === (usual.source_lang ?? "auto");
  const codes = new Set([...usual.target_langs, ...served, ...offer.target_langs, offer.source_lang ?? source]);
  codes.delete(source);
  const boxes = [...codes].map((value) => {
    const checked = isUsual ? usual.target_langs.includes(value) : served.includes(value);
    const label = element("label", { className: "choice", textContent: languageName(value, "en") });
    label.prepend(element("input", { type: "checkbox", value, checked }));
    return label;
  });
  byId("targets").replaceChildren(byId("targets").firstElementChild, ...boxes);
  byId("targets").hidden = !boxes.length;
}

export function askedTalk() {
  const ticked = [...byId("targets").querySelectorAll(":checked")].map((box) => box.value);
  const more = byId("more")
    .value.split(/[,;]/)
    .flatMap((item) => {
      const words = item.match(/\S+/g) ?? [];
      return words.every((word) => /^\w{2,3}(-\w+)?$/.test(word)) ? words : [item.trim()];
    });
  return {
    title: byId("talk-title").value,
    source_lang: byId("talk-source").value,
    target_langs: [...ticked, ...more],
  };
}
