# shellcheck shell=bash
# Completion for sprat. The commands and options come from its --help. Anything else is completed as a file.
_sprat() {
    local program=${COMP_WORDS[0]/#\~/$HOME} word=${COMP_WORDS[COMP_CWORD]} choices=
    if ((COMP_CWORD == 1)); then
        choices="$("$program" --help | sed -n 's/^  \([a-z]\+\) .*/\1/p') --help --version"
    else
        case ${COMP_WORDS[COMP_CWORD - 1]},$word in
        --device,*) choices="auto cpu cuda hip metal vulkan opencl ref" ;;
        --format,*) choices="npy pb" ;;
        --compare,*) choices="norm element" ;;
        *,-*) choices=$("$program" "${COMP_WORDS[1]}" --help 2>/dev/null | sed -n 's/^  \(-[-a-z0-9]*\).*/\1/p') ;;
        esac
    fi
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}
complete -o default -F _sprat sprat
