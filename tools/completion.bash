# Completion for bash, and for zsh after `autoload -U bashcompinit && bashcompinit`.
# Commands, flags and their values are read from --help, so they are always the program's own.

_tilewright() {
  local program=${COMP_WORDS[0]/#\~/$HOME} command=${COMP_WORDS[1]}
  local word=${COMP_WORDS[COMP_CWORD]} flag=${COMP_WORDS[COMP_CWORD - 1]} prefix='' words=''
  # bash cuts --flag=value into three words, and zsh does not.
  if [[ $word == = ]]; then
    word=
  elif [[ $flag == = ]]; then
    flag=${COMP_WORDS[COMP_CWORD - 2]}
  elif [[ $word == --*=* ]]; then
    flag=${word%%=*} prefix=${word%%=*}= word=${word#*=}
  fi

  if [[ $program == *-opt ]]; then
    [[ $word != -* ]] || words=$("$program" --help | grep -oE -e '^ +--[a-z][a-z0-9_-]+')
  elif ((COMP_CWORD == 1)); then
    words=$("$program" --help | sed -n '/^Commands:/,/^$/s/^  \([a-z0-9]*\) .*/\1/p')
  elif [[ $word == -* ]]; then
    words=$("$program" "$command" --help 2>/dev/null | grep -E '^ +-' | grep -oE -e '--[a-z][a-z0-9_-]+')
  elif [[ $flag == --target ]]; then
    words='cpu gfx90a gfx942 gfx950 sm_80 sm_86 sm_89 sm_90 sm_100 sm_120'
  elif [[ $flag == --device ]]; then
    words='auto cpu cuda hip emulator'
  elif [[ $flag =~ ^--[a-z_-]+$ ]]; then
    words=$("$program" "$command" --help 2>/dev/null |
      sed -n "s/^ *$flag \([a-z]*|[a-z|]*\).*/\1/p" | tr '|' ' ')
  fi
  # With no match the shell offers files.
  COMPREPLY=($(compgen -P "$prefix" -W "$words" -- "$word" | sort -u))
}

complete -o default -F _tilewright tilewright tilewright-opt tilewright-runtime
